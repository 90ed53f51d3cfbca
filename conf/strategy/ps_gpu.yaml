name: ps_gpu
summary: One copy of the variables, spread over the devices and updated by each tensor's owner
ps_server: gpu
variable_update: parameter_server
implementation:
  torch: scaler.worker.torch.strategies.device:DeviceServer
  tensorflow: scaler.worker.tensorflow.strategies.server:DeviceServer
owns_whole_tensors: true
one_node_in: [tensorflow]
position: 2
