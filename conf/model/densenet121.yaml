name: densenet121
factory:
  torch: torchvision.models:densenet121
  tensorflow: scaler.worker.tensorflow.models.densenet:densenet121
input_shape: [3, 224, 224]
num_classes: 1000
batch_size: 64
cpu_batch_size: 2
