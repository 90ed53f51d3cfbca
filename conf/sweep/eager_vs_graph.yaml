# @package _global_
# How much does compiling speed up a tiny model?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp
      batch_size: 2048
      framework: torch,tensorflow
      compile: eager,graph,xla,cuda_graph
