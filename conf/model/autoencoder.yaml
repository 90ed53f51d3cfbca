# 300-200-100-200-300 with tanh on the hidden layers.
name: autoencoder
factory:
  torch: scaler.worker.torch.models:autoencoder
  tensorflow: scaler.worker.tensorflow.models.small:autoencoder
task: reconstruct
input_shape: [300]
num_classes: 300
batch_size: 1
loss: mse
l1: 0.001
l2: 0.001
optimizer: {name: adadelta, lr: 1.0, rho: 0.9, eps: 1.0e-10}
