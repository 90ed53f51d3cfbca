"""A model with its own DataLoader. Its batches are pairs of inputs and labels."""

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

ROWS, FEATURES, CLASSES = 20_000, 64, 10


def model():
    return nn.Sequential(nn.Linear(FEATURES, 512), nn.ReLU(), nn.Linear(512, CLASSES))


def loader(batch_size, replica, replicas):
    same_everywhere = torch.Generator().manual_seed(0)
    features = torch.randn(ROWS, FEATURES, generator=same_everywhere)
    dataset = TensorDataset(features, features[:, :CLASSES].argmax(1))
    sampler = DistributedSampler(dataset, replicas, replica)
    return DataLoader(dataset, batch_size, sampler=sampler, pin_memory=torch.cuda.is_available())
