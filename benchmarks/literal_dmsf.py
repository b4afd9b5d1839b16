"""DMSF-Net as the paper draws it, under the layer names of fastsod's weight files."""

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.literal_dmra import conv

SKIP_WIDTHS, WIDTHS = (64, 128, 256, 512, 512), (64, 64, 128, 256, 512)


class Block(nn.Module):
    """Convolution, BatchNorm and ReLU of its arguments, concatenated."""

    def __init__(self, inputs, outputs, kernel=1, dilation=1):
        super().__init__()
        self.conv, self.norm = conv(inputs, outputs, kernel, dilation), nn.BatchNorm2d(outputs)

    def forward(self, *parts):
        joined = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return F.relu(self.norm(self.conv(joined)), inplace=True)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, inputs = nn.ModuleList(), 3
        for width, length, rate in zip(SKIP_WIDTHS, (2, 2, 3, 3, 3), (1, 1, 1, 1, 2), strict=True):
            self.blocks.append(nn.Sequential(conv(inputs, width, 3, rate)))
            for _ in range(length - 1):
                self.blocks[-1].extend([nn.ReLU(inplace=True), conv(width, width, 3, rate)])
            inputs = width
        self.fc6, self.dropout, self.fc7 = conv(512, 1024, 3, 12), nn.Dropout(), conv(1024, 1024, 1)

    def forward(self, x):
        skips = []
        for index, block in enumerate(self.blocks):
            skips.append(block(x))
            window = (3, 2, 0) if index < 3 else (3, 1, 1)
            x = F.max_pool2d(F.relu(skips[-1]), *window, ceil_mode=True)
        return skips, F.relu(self.fc7(self.dropout(F.relu(self.fc6(x), True))), True)


class Context(nn.Module):
    def __init__(self, streams):
        super().__init__()
        self.stem = Block(1024, 512)
        self.branches = nn.ModuleList(
            nn.ModuleList([Block(streams * (512 + 170 * k), 512), Block(512, 170, 3, rate)])
            for k, rate in enumerate((3, 6, 12))
        )

    def forward(self, top, guides=()):
        scales = [self.stem(top)]
        for reduce, dilated in self.branches:
            scales.append(dilated(reduce(*scales, *guides[: len(scales)])))
        return scales


class NonLocal(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (conv(2044, 512, 1) for _ in range(3))
        self.output, self.norm = conv(512, 170, 1), nn.BatchNorm2d(170)

    def forward(self, x):
        q, k, v = (
            f(x).flatten(2).mT[:, None].contiguous() for f in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(q, k, v, scale=1.0)[:, 0]
        return F.relu(self.norm(self.output(attended.mT.unflatten(2, x.shape[2:]))), True)


class Decoder(nn.Module):
    def __init__(self, is_guided):
        super().__init__()
        self.levels = nn.ModuleList()
        for skip, coarse, width in zip(SKIP_WIDTHS, (*WIDTHS[1:], 512), WIDTHS, strict=True):
            layers = {"skip_norm": nn.BatchNorm2d(skip), "merge": Block(skip + coarse, width)}
            layers |= {"guide": Block(2 * width, width)} if is_guided else {}
            self.levels.append(nn.ModuleDict(layers | {"head": conv(width, 1, 1)}))

    def forward(self, skips, x, guides=None):
        maps = {}
        for index in reversed(range(5)):
            level, skip = self.levels[index], skips[index]
            if x.shape[2:] != skip.shape[2:]:
                x = F.interpolate(x, skip.shape[2:], mode="bilinear", align_corners=True)
            x = level["merge"](F.relu(level["skip_norm"](skip), True), x)
            maps[index] = x = level["guide"](x, guides[index]) if guides else x
        return maps, [self.levels[i]["head"](maps[i]) for i in range(5 if self.training else 1)]


class LiteralDMSF(nn.Module):
    """Returns the lists of saliency logits and of depth."""

    def __init__(self):
        super().__init__()
        self.encoder, self.standardise = Encoder(), nn.Module()
        for name in ("mean", "deviation"):
            self.standardise.register_buffer(name, torch.ones(3, 1, 1))
        self.depth_context, self.saliency_context = Context(1), Context(2)
        self.non_local = NonLocal()
        self.depth_fusion, self.saliency_fusion = Block(1022, 512), Block(2214, 512)
        self.depth_decoder, self.saliency_decoder = Decoder(False), Decoder(True)

    def forward(self, image):
        skips, top = self.encoder((image - self.standardise.mean) / self.standardise.deviation)
        d = self.depth_context(top)
        s = self.saliency_context(top, d)
        n = self.non_local(torch.cat([*s, *d], dim=1))
        guides, depth = self.depth_decoder(skips, self.depth_fusion(*d))
        _, saliency = self.saliency_decoder(skips, self.saliency_fusion(*s, n, *d), guides)
        return saliency, depth
