name: horovod
summary: A copy on every device; Horovod's all-reduce
ps_server: gpu
variable_update: horovod
implementation:
  torch: scaler.worker.torch.strategies.horovod:Horovod
  tensorflow: scaler.worker.tensorflow.strategies.horovod:Horovod
environment: horovod
process_per_device: true
waits_on_host: true
cannot_send: [bf16]
