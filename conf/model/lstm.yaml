# LSTM(64) over 50 steps of 24 features, then one output from the last step.
name: lstm
factory:
  torch: scaler.worker.torch.models:lstm
  tensorflow: scaler.worker.tensorflow.models.small:lstm
task: regress
input_shape: [50, 24]
num_classes: 1
batch_size: 1
loss: mae
optimizer: {name: adam, lr: 0.001}
