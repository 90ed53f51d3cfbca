# @package _global_
# How do the five tf_cnn_benchmarks models scale on this machine?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: inception3,resnet50,resnet152,vgg16,alexnet
      strategy: ps_cpu,allreduce,horovod
      gpus: 1,2,4,8
