name: alexnet
factory:
  torch: torchvision.models:alexnet
  tensorflow: scaler.worker.tensorflow.models.plain:alexnet
input_shape: [3, 224, 224]
num_classes: 1000
batch_size: 128
cpu_batch_size: 8
