name: tensorflow
compile: graph
gpu_environment: tensorflow-gpu # its CUDA wheels cannot sit beside PyTorch's
install: pip install tensorflow
