"""The built-in models in Keras, layer for layer as they are in PyTorch."""
