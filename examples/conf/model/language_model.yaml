factory: language_model:model
batch: language_model:batch
unit: tokens
units_per_example: language_model:tokens
batch_size: 8
clip_grad_norm: 1.0
optimizer: {name: adamw, lr: 0.0003}
