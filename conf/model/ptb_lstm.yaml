# Embedding 256 and two LSTM layers of 256 over 32 words, from dlbench.
name: ptb_lstm
factory:
  torch: scaler.worker.torch.models:ptb_lstm
  tensorflow: scaler.worker.tensorflow.models.small:ptb_lstm
task: language
input_shape: [32]
num_classes: 10000
batch_size: 128
cpu_batch_size: 16
optimizer: {name: sgd, lr: 0.1, momentum: 0.0}
