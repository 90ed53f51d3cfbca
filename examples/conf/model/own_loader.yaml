# With data=loader data.factory=own_loader:loader
factory: own_loader:model
batch_size: 256
