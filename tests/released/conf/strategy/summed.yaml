name: summed
ps_server: gpu
variable_update: replicated
implementation:
  torch: released.user_strategies:Summed
needs_gpus: false
waits_on_host: true
