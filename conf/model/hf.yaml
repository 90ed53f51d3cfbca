# A Hugging Face model with random weights: set model.path to its name, folder or config.json.
name: hf
factory:
  torch: scaler.worker.torch.workloads.huggingface:build
optimizer: {name: adamw, lr: 1.0e-4}
batch_size: 8
cpu_batch_size: 1
