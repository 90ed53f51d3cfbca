name: replicated_gpu
summary: A copy on every device; gradients are averaged on the devices in turn
ps_server: gpu
variable_update: replicated
implementation:
  torch: scaler.worker.torch.strategies.device:DeviceReplicated
  tensorflow: scaler.worker.tensorflow.strategies.replicated:DeviceReplicated
one_node_in: [tensorflow]
position: 4
