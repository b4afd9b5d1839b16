"""MobileNetV3-Large (Howard et al., 2019) under timm's names.

Importing timm takes longer than all the rest of a cold prediction with the bundled model.
"""

import math
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.models.encoders.base import Encoder
from fastsod.models.encoders.loading import Backbone, Pretrained
from fastsod.models.encoders.pyramid import PyramidEncoder

NAMES = ("mobilenetv3_large_100", "mobilenetv3_large_100.ra_in1k")
# By stage: the kernel's side, the first block's stride, the output width, the activation, and each
# block's expanded width with that of its squeeze, if it has one.
STAGES = (
    (3, 2, 24, F.relu, ((64, 0), (72, 0))),
    (5, 2, 40, F.relu, ((72, 24), (120, 32), (120, 32))),
    (3, 2, 80, F.hardswish, ((240, 0), (200, 0), (184, 0), (184, 0))),
    (3, 1, 112, F.hardswish, ((480, 120), (672, 168))),
    (5, 2, 160, F.hardswish, ((672, 168), (960, 240), (960, 240))),
)
TAPPED_STAGES = (0, 1, 2, 4, 6)


def _conv(inputs: int, outputs: int, side: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)


class SqueezeExcite(nn.Module):
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(width, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        squeezed = F.relu(self.conv_reduce(F.adaptive_avg_pool2d(features, 1)))
        return features * F.hardsigmoid(self.conv_expand(squeezed))


class InvertedResidual(nn.Module):
    def __init__(
        self,
        inputs: int,
        widths: tuple[int, int],
        outputs: int,
        side: int,
        stride: int,
        activation: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__()
        width, squeezed = widths
        self.conv_pw, self.bn1 = _conv(inputs, width), nn.BatchNorm2d(width)
        self.conv_dw, self.bn2 = _conv(width, width, side, stride, width), nn.BatchNorm2d(width)
        self.se = SqueezeExcite(width, squeezed) if squeezed else nn.Identity()
        self.conv_pwl, self.bn3 = _conv(width, outputs), nn.BatchNorm2d(outputs)
        self.activation, self.has_skip = activation, stride == 1 and inputs == outputs

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.activation(self.bn1(self.conv_pw(features)))
        hidden = self.se(self.activation(self.bn2(self.conv_dw(hidden))))
        out: Tensor = self.bn3(self.conv_pwl(hidden))
        return out + features if self.has_skip else out


class FirstBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = _conv(width, width, 3, groups=width), nn.BatchNorm2d(width)
        self.conv_pw, self.bn2 = _conv(width, width), nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.relu(self.bn1(self.conv_dw(features)))
        out: Tensor = self.bn2(self.conv_pw(hidden))
        return out + features


class LastBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.bn1 = _conv(inputs, outputs), nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return F.hardswish(self.bn1(self.conv(features)))


class Body(nn.Module):
    def __init__(self, inputs: int, top_width: int) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = _conv(3, inputs, 3, 2), nn.BatchNorm2d(inputs)
        self.blocks = nn.ModuleList([nn.Sequential(FirstBlock(inputs))])
        for side, stride, outputs, activation, blocks in STAGES:
            self.blocks.append(stage := nn.Sequential())
            for widths in blocks:
                stage.append(InvertedResidual(inputs, widths, outputs, side, stride, activation))
                inputs, stride = outputs, 1
        self.blocks.append(nn.Sequential(LastBlock(inputs, top_width)))

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [F.hardswish(self.bn1(self.conv_stem(image)))]
        for stage in self.blocks:
            maps.append(stage(maps[-1]))
        return [maps[stage + 1] for stage in TAPPED_STAGES]


class MobileNetV3(Encoder):
    widths = (16, 24, 40, 112, 960)
    strides = (2, 4, 8, 16, 32)
    stage_ends = tuple(f"blocks.{stage}" for stage in TAPPED_STAGES)

    def __init__(self, backbone: Backbone, pretrained: Pretrained) -> None:
        super().__init__()
        self.body = Body(self.widths[0], self.widths[-1])
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                fan_out = layer.weight[:, 0].numel() // layer.groups
                nn.init.normal_(layer.weight, std=math.sqrt(2 / fan_out))
        if pretrained:
            self.load_state_dict(PyramidEncoder(backbone, pretrained).state_dict())

    def forward(self, image: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.body(image)
        return maps
