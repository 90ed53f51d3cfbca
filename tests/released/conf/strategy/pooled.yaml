name: pooled
ps_server: gpu
variable_update: replicated
implementation:
  torch: released.user_strategies:Pooled
needs_gpus: false
waits_on_host: true
