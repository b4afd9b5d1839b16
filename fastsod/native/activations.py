"""The activations that the kernels know, by name."""

from fastsod.native.structs import Activation

IDENTITY = "identity"
# The kinds are those of csrc/cpu/kernels.h. The slope of the leaky ones is given with each call.
KERNEL_ACTIVATIONS = {
    IDENTITY: Activation(0, 1),
    "relu": Activation(0, 0),
    "leaky_relu": Activation(0, 0),
    "prelu": Activation(0, 0),
    "relu6": Activation(1, 0),
    "hardswish": Activation(2, 0),
    "silu": Activation(3, 0),
    "gelu": Activation(4, 0),
    "sigmoid": Activation(5, 0),
    "hardsigmoid": Activation(6, 0),
    "tanh": Activation(7, 0),
}
NO_ACTIVATION = KERNEL_ACTIVATIONS[IDENTITY]


def is_piecewise(activation: Activation) -> bool:
    """Whether every convolution can apply it as it stores its result."""
    return activation.kind <= KERNEL_ACTIVATIONS["hardswish"].kind


def has_gradient(activation: Activation) -> bool:
    return activation.kind <= KERNEL_ACTIVATIONS["silu"].kind
