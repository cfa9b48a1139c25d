"""ResNet-18 (He et al., 2016), the FedLAD paper's network for images."""

from collections import OrderedDict

from torch import Tensor, nn

WIDTHS = (64, 128, 256, 512)


def resnet18(shape: tuple[int, ...], classes: int) -> nn.Module:
    """The standard network, 7 × 7 stem included, for (channels, height, width) images."""
    stages = [
        nn.Sequential(Residual(inputs, width), Residual(width, width))
        for inputs, width in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
    ]
    return nn.Sequential(
        OrderedDict(
            stem=_normalised(shape[0], WIDTHS[0], size=7, stride=2),
            relu=nn.ReLU(),
            pool=nn.MaxPool2d(3, stride=2, padding=1),
            stages=nn.Sequential(*stages),
            average=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            output=nn.Linear(WIDTHS[-1], classes),
        )
    )


class Residual(nn.Module):
    """Two convolutions and a shortcut. A block that widens also halves the image."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.path = nn.Sequential(
            _normalised(inputs, outputs, 3, stride), nn.ReLU(), _normalised(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else _normalised(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.path(x) + self.shortcut(x))


def _normalised(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
