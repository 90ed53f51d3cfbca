# Your own model: set factory (module:function), input_shape and num_classes.
name: custom
