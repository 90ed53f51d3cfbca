name: vgg16
factory:
  torch: torchvision.models:vgg16
  tensorflow: scaler.worker.tensorflow.models.plain:vgg16
input_shape: [3, 224, 224]
num_classes: 1000
batch_size: 64
cpu_batch_size: 2
