"""Stands in for the package, with made-up images in place of those that the examples would download."""

import sys

import torch

datasets = transforms = sys.modules["torchvision.transforms"] = sys.modules[__name__]


def made_up(*shape):
    fixed = torch.Generator().manual_seed(0)
    images, labels = torch.randn(160, *shape, generator=fixed), torch.randint(10, (160,), generator=fixed)
    return torch.utils.data.TensorDataset(images + labels.view(-1, 1, 1, 1) / 10, labels)


def CIFAR10(*_, **__):
    return made_up(3, 32, 32)


def MNIST(*_, **__):
    return made_up(1, 28, 28)


def Compose(*_):
    return None


ToTensor = Normalize = Compose
