"""The TensorFlow worker: Keras 3 models in a step whose every operation is placed by hand."""

import os

# Keras would otherwise import whichever backend ~/.keras/keras.json names.
os.environ["KERAS_BACKEND"] = "tensorflow"
