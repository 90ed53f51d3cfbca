# @package _global_
# Is PyTorch or TensorFlow faster on the same model, each with its graph compiler off and on?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: resnet50,alexnet,fcn5,ptb_lstm
      framework: torch,tensorflow
      compile: eager,graph
