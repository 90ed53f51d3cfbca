name: resnet50
factory:
  torch: torchvision.models:resnet50
  tensorflow: scaler.worker.tensorflow.models.resnet:resnet50
input_shape: [3, 224, 224]
num_classes: 1000
batch_size: 64
cpu_batch_size: 2
