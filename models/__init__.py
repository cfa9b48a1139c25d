"""Torch networks. In each, the last layer is a `Linear` named `output`."""

from fedspec.models.attention import attention
from fedspec.models.bag_of_words import text
from fedspec.models.resnet import resnet18
from fedspec.models.small import cnn, mlp

__all__ = ["attention", "cnn", "mlp", "resnet18", "text"]
