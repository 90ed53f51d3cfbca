"""A torchvision detector. It takes lists of images and of targets, and returns a dict of losses."""

import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

CLASSES = 21


def model():
    return ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES)


def batch(batch_size):
    images, targets = [], []
    for _ in range(batch_size):
        height, width = torch.randint(240, 400, (2,)).tolist()
        objects = int(torch.randint(1, 6, ()))
        corners = torch.rand(objects, 2) * 120
        boxes = torch.cat([corners, corners + 20 + torch.rand(objects, 2) * 100], dim=1)
        images.append(torch.rand(3, height, width))
        targets.append({"boxes": boxes, "labels": torch.randint(1, CLASSES, (objects,))})
    return {"images": images, "targets": targets}
