name: cpu
# Applied to every trial on CPU devices, with each model's cpu_batch_size. It overrides a shipped
# sweep, and gives way to your own sweep and to the command line.
profile:
  samples: 3
  warmup_steps: 2
  min_steps: 2
