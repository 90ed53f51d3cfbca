name: inception3
factory:
  torch: scaler.worker.torch.models:inception3
  tensorflow: scaler.worker.tensorflow.models.inception:inception3
input_shape: [3, 299, 299]
num_classes: 1000
batch_size: 32
cpu_batch_size: 2
