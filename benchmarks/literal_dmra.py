"""DMRA and WGI-Net as the papers draw them, under the layer names of DMRA's weight files."""

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.literal import wgi_as_printed

WIDTHS, LENGTHS = (64, 128, 256, 512, 512), (2, 2, 4, 4, 4)
MEAN, DEVIATION = (0.447, 0.407, 0.386), (0.244, 0.250, 0.253)
BRANCHES = [  # convolution, BatchNorm, kernel, dilation
    ("conv5_conv_1", "bn5_conv_1", 1, 1),
    ("conv5_conv", "bn5_conv", 3, 1),
    ("Atrous_conv_1", "Atrous_bn5_1", 3, 7),
    ("Atrous_conv_2", "Atrous_bn5_2", 3, 5),
    ("Atrous_conv_5", "Atrous_bn5_5", 3, 3),
    ("Atrous_conv_pool", "Atrous_bn_pool", 1, 1),
]


def conv(inputs, outputs, kernel, dilation=1, groups=1):
    padding = dilation * (kernel // 2)
    return nn.Conv2d(inputs, outputs, kernel, 1, padding, dilation, groups)


def pool(features):
    return F.max_pool2d(features, 2, ceil_mode=True)


def gap(features):
    return F.adaptive_avg_pool2d(features, 1)


class Stream(nn.ModuleDict):
    def __init__(self, is_depth):
        super().__init__()
        inputs = 3
        for block, (width, length) in enumerate(zip(WIDTHS, LENGTHS, strict=True), start=1):
            for layer in range(1, length + 1):
                self[f"conv{block}_{layer}"] = conv(inputs, width, 3)
                self[f"bn{block}_{layer}"] = nn.BatchNorm2d(inputs := width)
        if is_depth:
            self.update({"conv_fcn2": conv(512, 64, 3), "conv_c": conv(64, 6, 1)})

    def forward(self, x):
        maps = []
        for block, length in enumerate(LENGTHS, start=1):
            x = pool(x) if maps else x
            for name in (f"{block}_{layer + 1}" for layer in range(length)):
                x = F.relu(self[f"bn{name}"](self[f"conv{name}"](x)), inplace=True)
            maps.append(x)
        return maps


class Fusion(nn.ModuleDict):
    def __init__(self):
        super().__init__()
        for level, width in enumerate(WIDTHS, start=1):
            blocks = {f"refine{level}_{number}": width for number in (1, 2, 3)}
            for name, outputs in (blocks | ({f"r{level}_1": 64} if level > 1 else {})).items():
                self[f"conv_{name}"] = conv(width, outputs, 3)
                self[f"bn_{name}"], self[f"relu_{name}"] = nn.BatchNorm2d(outputs), nn.PReLU()
        for convolution, norm, kernel, dilation in BRANCHES:
            self[convolution], self[norm] = conv(64, 64, kernel, dilation), nn.BatchNorm2d(64)
        for index, (inputs, hidden) in enumerate([(64, 64), (64, 32), (32, 64)]):
            self[f"cell{index}"] = nn.ModuleDict({"conv": conv(inputs + hidden, 4 * hidden, 5)})
        self.update({"conv_c": conv(64, 64, 3), "conv_h": conv(64, 64, 3)})
        self.update({"conv_s1": conv(192, 64, 1), "conv_s2": conv(192, 1, 1)})
        self["conv_pred"] = conv(64, 2, 1)

    def block(self, name, x):
        return self[f"relu_{name}"](self[f"bn_{name}"](self[f"conv_{name}"](x)))

    def branch(self, index, x):
        convolution, norm, _, _ = BRANCHES[index]
        return F.relu(self[norm](self[convolution](x)), inplace=True)

    def recur(self, mixed):
        def zeros(width):
            return torch.zeros_like(mixed[:, :width])

        states = [(zeros(width), zeros(width)) for width in (64, 32, 64)]
        tops, gates = [zeros(64), zeros(64)], []
        for _ in range(3):
            scores = gap(self["conv_c"](mixed) + self["conv_h"](tops[-2]))
            x = mixed * 64 * scores.softmax(dim=1)
            for index, (h, c) in enumerate(states):
                i, f, o, g = self[f"cell{index}"]["conv"](torch.cat([x, h], 1)).chunk(4, dim=1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                x = (o := o.sigmoid()) * c.tanh()
                states[index] = x, c
            tops.append(x)
            gates.append(o)
        gates = torch.cat(gates, dim=1)
        return self["conv_pred"](self["conv_s1"](gates) * self["conv_s2"](gates).sigmoid())


class LiteralDMRA(nn.Module):
    """Returns lists of saliency logits and of depth. 16 must divide the sides of its inputs."""

    def __init__(self, with_wgi=False, align_corners=False):
        super().__init__()
        self.rgb, self.depth, self.fusion = Stream(False), Stream(True), Fusion()
        self.wgi = nn.ModuleList(
            nn.ModuleList([conv(c, c, 3, groups=8), conv(c, c, 1, groups=8), conv(2 * c, c, 1)])
            for c in (WIDTHS if with_wgi else ())
        )
        self.align_corners = align_corners
        self.register_buffer("mean", torch.tensor(MEAN).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(DEVIATION).view(3, 1, 1))

    def up(self, x, factor):
        size = (x.shape[2] * factor, x.shape[3] * factor)
        return F.interpolate(x, size, mode="bilinear", align_corners=self.align_corners)

    def refine(self, level, r, d):
        block = self.fusion.block
        u = r + block(f"refine{level}_2", block(f"refine{level}_1", d))
        if self.wgi:
            u = wgi_as_printed(r, d, u, *self.wgi[level - 1].parameters())
        for _ in range(3 - level):
            u = pool(u)
        v = self.up(u, 2 ** (level - 3)) if level > 3 else u
        y = v + block(f"refine{level}_3", v)
        return y if level == 1 else block(f"r{level}_1", y)

    def forward(self, image, depth):
        rs = self.rgb((image - self.mean) / self.deviation)
        ds = self.depth(depth.repeat(1, 3, 1, 1))
        fused = sum(self.refine(index + 1, rs[index], ds[index]) for index in range(5))
        shares = 6 * self.depth["conv_c"](gap(self.depth["conv_fcn2"](ds[4]))).softmax(dim=1)
        branches = [self.fusion.branch(index, fused) for index in range(5)]
        branches.append(self.up(self.fusion.branch(5, pool(pool(fused))), 4))
        mixed = sum(shares[:, [index]] * branch for index, branch in enumerate(branches))
        logits = self.up(self.fusion.recur(mixed), 4)
        return [logits[:, 1:] - logits[:, :1]], []
