name: replicated_cpu
summary: A copy on every device; gradients are averaged on the host
ps_server: cpu
variable_update: replicated
implementation:
  torch: scaler.worker.torch.strategies.host:HostReplicated
  tensorflow: scaler.worker.tensorflow.strategies.replicated:HostReplicated
waits_on_host: true
one_node_in: [tensorflow]
position: 3
