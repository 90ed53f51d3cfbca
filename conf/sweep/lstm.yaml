# @package _global_
# Is my LSTM faster on the CPU, and how much does cuDNN matter?
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: lstm
      framework: torch,tensorflow
      hardware: auto,cpu
      model.cudnn: true,false
      batch_size: 1,16,256
