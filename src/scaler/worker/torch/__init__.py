"""The PyTorch worker: a process per device."""
