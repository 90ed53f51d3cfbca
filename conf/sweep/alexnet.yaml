# @package _global_
# Does a parameter server keep up with large gradients and little compute?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: alexnet
      batch_size: 128
      strategy: ps_cpu,ps_gpu,allreduce
      gpus: 1,2,4,8
