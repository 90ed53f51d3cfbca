factory: detector:model
batch: detector:batch
unit: images
batch_size: 16
cpu_batch_size: 2
