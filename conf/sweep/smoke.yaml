# @package _global_
# Does scaler work on this machine?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp
      strategy: ps_cpu,allreduce
      gpus: 1,2
      samples: 3
      steps: 50
