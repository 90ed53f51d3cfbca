name: torch
compile: eager
process_per_device: true
xla_environment: torch-xla
install: pip install torch torchvision
