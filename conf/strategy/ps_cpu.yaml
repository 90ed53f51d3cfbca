name: ps_cpu
summary: One copy of the variables, in host memory, updated there
ps_server: cpu
variable_update: parameter_server
implementation:
  torch: scaler.worker.torch.strategies.host:HostServer
  tensorflow: scaler.worker.tensorflow.strategies.server:HostServer
waits_on_host: true
one_node_in: [tensorflow]
simplicity: 1
position: 1
