# @package _global_
# Where should Inception v3's variables live on 1 to 8 GPUs?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: inception3
      batch_size: 32
      strategy: ps_cpu,ps_gpu,replicated_cpu,replicated_gpu,allreduce,horovod
      gpus: 1,2,4,8
      samples: 5
