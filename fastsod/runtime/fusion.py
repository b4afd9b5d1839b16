"""Joining steps where that takes their shapes, which the passes over a graph do not know."""

from collections import Counter
from dataclasses import replace

from fastsod.native.activations import NO_ACTIVATION
from fastsod.runtime.convolutions import Bottleneck, Conv, Depthwise
from fastsod.runtime.layers import Elementwise
from fastsod.runtime.step import Blueprint, Constant, Floats, Ref, Step, View, dense_strides


def _is_dense(view: View) -> bool:
    axes = zip(view.shape, view.strides, dense_strides(view.shape), strict=True)
    return all(length == 1 or stride == dense for length, stride, dense in axes)


class _Fuser:
    """A joined step takes the place of the last of its parts, and leaves the others unread."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.steps = dict(blueprint.steps)
        refs = (ref for step in self.steps.values() for ref in step.refs())
        self.readers = Counter(ref.buffer for ref in (*refs, *blueprint.outputs.values()))

    def private_maker(self, ref: Ref) -> Step | None:
        """The step whose whole result this is, if nothing else reads that."""
        step = self.steps[ref.buffer]
        is_whole = (ref.offset, ref.end) == (0, step.count)
        is_dense = not isinstance(ref, View) or _is_dense(ref)
        return step if is_whole and is_dense and self.readers[ref.buffer] == 1 else None

    def per_channel(self, view: View, channels: int) -> Floats | None:
        """Its values, if it is a constant that is the same for every pixel."""
        step = self.steps[view.buffer]
        if not isinstance(step, Constant) or any(view.strides[:3]):
            return None
        if view.strides[3] == 0:
            return step.values.reshape(-1)[view.offset : view.offset + 1].repeat(channels)
        is_row = (view.shape[3], view.strides[3]) == (channels, 1)
        return step.values.reshape(-1)[view.offset : view.end] if is_row else None

    def into_conv(self, conv: Conv, step: Elementwise) -> Conv | None:
        if step.b:
            if conv.residual or (scale := self.per_channel(step.b, len(conv.bias))) is None:
                return None
            conv = replace(
                conv, weight=conv.weight * scale[:, None, None, None], bias=conv.bias * scale
            )
        if step.c and (shift := self.per_channel(step.c, len(conv.bias))) is not None:
            conv = replace(conv, bias=conv.bias + shift)
        elif step.c:
            if conv.residual or not _is_dense(step.c):
                return None
            conv = replace(conv, residual=conv.result(step.c.buffer)._replace(offset=step.c.offset))
        return replace(conv, activation=step.activation)

    def into_maker(self, step: Elementwise) -> Step | None:
        """A scale, a sum or an activation is done by the step before it, as that one writes."""
        maker = self.private_maker(step.a)
        if not isinstance(maker, Conv | Depthwise | Elementwise):
            return None
        if maker.activation != NO_ACTIVATION:
            return None
        if not (step.b or step.c):
            return replace(maker, activation=step.activation)
        if isinstance(maker, Conv):
            return self.into_conv(maker, step)
        if (
            isinstance(maker, Elementwise)
            and not (maker.c or step.b)
            and maker.a.shape == step.a.shape
        ):
            return replace(maker, c=step.c, activation=step.activation)
        return None

    def fuse_elementwise(self) -> None:
        for buffer, step in self.steps.items():
            if isinstance(step, Elementwise):
                swapped = replace(step, a=step.c, c=step.a) if step.c and not step.b else None
                joined = self.into_maker(step) or (swapped and self.into_maker(swapped))
                self.steps[buffer] = joined or step

    def fuse_bottlenecks(self) -> None:
        for buffer, step in self.steps.items():
            if isinstance(step, Depthwise):
                self.steps[buffer] = self.with_expansion(step) or step
            elif isinstance(step, Conv):
                self.steps[buffer] = self.with_projection(step) or step

    def with_expansion(self, depthwise: Depthwise) -> Bottleneck | None:
        source, conv = depthwise.source, self.private_maker(depthwise.source)
        if not (isinstance(conv, Conv) and conv.is_pointwise and len(conv.parts) == 1):
            return None
        fits = source.batch == 1 and source.channels % 2 == 0
        if conv.residual or not fits or conv.result(source.buffer) != source:
            return None
        return Bottleneck(conv.parts[0], None, conv, depthwise, None)

    def with_projection(self, conv: Conv) -> Bottleneck | None:
        source, block = conv.parts[0], self.private_maker(conv.parts[0])
        if isinstance(block, Depthwise):
            block = Bottleneck(block.source, None, None, block, None)
        if not (isinstance(block, Bottleneck) and conv.is_pointwise and len(conv.parts) == 1):
            return None
        # A layer that widens, or has a large weight, is better off with larger blocks of pixels.
        is_narrowing = len(conv.weight) <= source.channels
        fits = source.batch == 1 and block.depthwise.result(source.buffer) == source
        if block.project or not (is_narrowing and fits):
            return None
        return replace(block, residual=conv.residual, project=conv)


def fuse_elementwise(blueprint: Blueprint) -> Blueprint:
    (fuser := _Fuser(blueprint.pruned())).fuse_elementwise()
    return blueprint._replace(steps=fuser.steps).pruned()


def fuse_bottlenecks(blueprint: Blueprint) -> Blueprint:
    (fuser := _Fuser(blueprint)).fuse_bottlenecks()
    return blueprint._replace(steps=fuser.steps).pruned()
