# @package _global_
# Is XLA faster than eager and torch.compile, with and without mixed precision?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: resnet50,densenet121
      framework: torch,tensorflow
      compile: eager,graph,xla
      precision: fp32,fp16
