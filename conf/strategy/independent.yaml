# No exchange at all: the control that shows what communication costs.
name: independent
ps_server: gpu
variable_update: independent
implementation:
  torch: scaler.worker.torch.strategies.base:Independent
  tensorflow: scaler.worker.tensorflow.strategies.replicated:Independent
exchanges: false
control: true
