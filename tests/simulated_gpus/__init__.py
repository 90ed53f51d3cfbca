"""GPUs for machines that have none. docs/testing.md says what they can and cannot show.

`nvml` is the management library alone, and `machine` adds CUDA and NCCL to it. This file imports
neither, since `operators` is loaded into interpreters that have nothing but PyTorch.
"""
