# 1-50-50-1 with ReLU, fitting the normal density.
name: mlp
factory:
  torch: scaler.worker.torch.models:mlp
  tensorflow: scaler.worker.tensorflow.models.small:mlp
task: density
input_shape: [1]
num_classes: 1
batch_size: 2048
loss: mse
optimizer: {name: adam, lr: 0.01}
