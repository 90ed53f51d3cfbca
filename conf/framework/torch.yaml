name: torch
python: null # the interpreter of its workers; null is a ready environment, or scaler's own
compile: eager
process_per_device: true
xla_environment: torch-xla
install: pip install torch torchvision
