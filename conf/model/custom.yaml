# Your own model: set factory (module:function), input_shape and num_classes.
name: custom
factory: null
input_shape: null
num_classes: null
batch_size: 32
