name: resnet152
factory:
  torch: torchvision.models:resnet152
  tensorflow: scaler.worker.tensorflow.models.resnet:resnet152
input_shape: [3, 224, 224]
num_classes: 1000
batch_size: 32
cpu_batch_size: 2
