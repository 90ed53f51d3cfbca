# @package _global_
# How do I make training at batch 1 fast?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: autoencoder
      framework: torch,tensorflow,h2o
      hardware: auto,cpu
      batch_size: 1,32
      compile: eager,graph,xla,cuda_graph
      steps_per_call: 1,10 # PyTorch/XLA unrolls a call, and takes minutes to compile 100 steps
