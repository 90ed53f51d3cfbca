name: central
ps_server: gpu
variable_update: parameter_server
implementation:
  torch: released.user_strategies:Central
needs_gpus: false
waits_on_host: true
