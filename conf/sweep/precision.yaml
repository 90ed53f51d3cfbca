# @package _global_
# What do TF32 and mixed precision buy?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: resnet50
      precision: fp32,tf32,fp16,bf16
