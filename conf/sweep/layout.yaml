# @package _global_
# Channels first or channels last?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: resnet50
      layout: nhwc,nchw
