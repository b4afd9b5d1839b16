"""DMSF-Net's own encoder."""

from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.models.encoders.base import Encoder
from fastsod.models.encoders.loading import Backbone, Pretrained, check_filled, create_with_timm
from fastsod.nn.layers import conv

WIDTHS = (64, 128, 256, 512, 512)


class DilatedVGG16(Encoder):
    """VGG-16 kept at stride 8 by dilation, with fc6 and fc7 as convolutions.

    Its maps are each block's last convolution, before the ReLU.
    """

    widths = WIDTHS
    strides = (1, 2, 4, 8, 8)
    top_width = 1024
    fine_tuning_share = 0.006  # Without BatchNorm it tolerates less.
    stage_ends = tuple(f"blocks.{index}" for index in range(len(WIDTHS)))

    def __init__(self, backbone: Backbone, pretrained: Pretrained) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        inputs = 3
        for width, length, dilation in zip(
            self.widths, (2, 2, 3, 3, 3), (1, 1, 1, 1, 2), strict=True
        ):
            layers: list[nn.Module] = [conv(inputs, width, 3, dilation)]
            for _ in range(length - 1):
                layers += [nn.ReLU(inplace=True), conv(width, width, 3, dilation)]
            self.blocks.append(nn.Sequential(*layers))
            inputs = width
        self.fc6 = conv(inputs, self.top_width, 3, dilation=12)
        self.dropout = nn.Dropout()
        self.fc7 = conv(self.top_width, self.top_width)

        layers_in_order = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        if pretrained:
            self._copy_imagenet(create_with_timm(backbone, pretrained), layers_in_order)
            check_filled(self, pretrained)
        else:
            for layer in layers_in_order:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    @property
    def backbone(self) -> nn.Module:
        return self

    @staticmethod
    def _copy_imagenet(vgg: nn.Module, layers: list[nn.Conv2d]) -> None:
        *body, fc6, fc7 = (
            layer.state_dict() for layer in vgg.modules() if isinstance(layer, nn.Conv2d)
        )
        # Every fourth of the 4096 filters, and taps 0, 3 and 6 of fc6's seven.
        fc6 = {"weight": fc6["weight"][::4, :, ::3, ::3], "bias": fc6["bias"][::4]}
        fc7 = {"weight": fc7["weight"][::4, ::4], "bias": fc7["bias"][::4]}
        for layer, state in zip(layers, (*body, fc6, fc7), strict=True):
            layer.load_state_dict(state)

    @staticmethod
    def _pool(features: Tensor, halve: bool) -> Tensor:
        stride, padding = (2, 0) if halve else (1, 1)
        return F.max_pool2d(F.relu(features), 3, stride, padding, ceil_mode=True)

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [self.blocks[0](image)]
        for level in range(1, len(self.blocks)):
            halve = self.strides[level] > self.strides[level - 1]
            maps.append(self.blocks[level](self._pool(maps[-1], halve)))
        return maps

    def top(self, deepest: Tensor) -> Tensor:
        hidden = F.relu(self.fc6(self._pool(deepest, halve=False)), inplace=True)
        return F.relu(self.fc7(self.dropout(hidden)), inplace=True)

    def generic_parameters(self) -> list[nn.Parameter]:
        return [*self.blocks[0].parameters(), *self.blocks[1].parameters()]
