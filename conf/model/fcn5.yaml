# 784-2048-4096-1024-10 with sigmoids, from dlbench.
name: fcn5
factory:
  torch: scaler.worker.torch.models:fcn5
  tensorflow: scaler.worker.tensorflow.models.small:fcn5
input_shape: [784]
num_classes: 10
batch_size: 1024
cpu_batch_size: 128
optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
