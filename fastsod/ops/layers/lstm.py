"""An LSTM cell's gates: on the CPU in one pass, which keeps only its inputs."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastsod.native import structs
from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import REFERENCE, choose_backend, launch
from fastsod.ops.layers.maps import dense_map, is_like, not_a_map, pixel_sizes
from fastsod.ops.registry import Context, overridable, register
from fastsod.ops.tensors import empty_map


class LSTMState(NamedTuple):
    hidden: Tensor
    cell: Tensor
    output_gate: Tensor


@overridable
def lstm_gates_reference(gates: Tensor, cell: Tensor | None) -> LSTMState:
    """The next (B, C, H, W) state, from (B, 4C, H, W) gates in the order i, f, o, g.

    A `cell` of None is zero.
    """
    write, forget, output, candidate = gates.chunk(4, dim=1)
    written, output = write.sigmoid() * candidate.tanh(), output.sigmoid()
    cell = written if cell is None else torch.addcmul(written, forget.sigmoid(), cell)
    return LSTMState(output * cell.tanh(), cell, output)


def _state_shape(gates: Tensor) -> tuple[int, ...]:
    return len(gates), gates.shape[1] // 4, *gates.shape[2:]


def lstm_gates(gates: Tensor, cell: Tensor | None) -> LSTMState:
    """`lstm_gates_reference`, in one pass."""
    unsupported = not_a_map(gates)
    if not unsupported and (
        gates.shape[1] % 4 or not (cell is None or is_like(cell, _state_shape(gates), gates))
    ):
        unsupported = "its arguments do not fit one another"
    if (backend := choose_backend("lstm", gates, unsupported)) == REFERENCE:
        return lstm_gates_reference(gates, cell)
    return LSTMState(*_forward_op(gates, cell, backend))


def _dense_inputs(gates: Tensor, cell: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if cell is None:
        return dense_map(gates), None
    check_tensor("cell", cell, _state_shape(gates), (gates.dtype,), gates.device)
    return dense_map(gates), dense_map(cell)


def _forward(gates: Tensor, cell: Tensor | None, backend: str) -> tuple[Tensor, Tensor, Tensor]:
    state, inputs = _forward_outputs(gates), _dense_inputs(gates, cell)
    launch(
        "lstm_gates",
        backend,
        gates.device,
        *inputs,
        structs.LstmState(*state),
        pixel_sizes(state[0]),
    )
    return state


def _forward_outputs(gates: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    width = gates.shape[1] // 4
    return empty_map(gates, width), empty_map(gates, width), empty_map(gates, width)


def _backward(
    gates: Tensor,
    cell: Tensor | None,
    by_hidden: Tensor | None,
    by_cell: Tensor | None,
    by_output: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    incoming = [
        None if grad is None else dense_map(grad) for grad in (by_hidden, by_cell, by_output)
    ]
    grads = _backward_outputs(gates)
    launch(
        "lstm_gates_backward",
        backend,
        gates.device,
        structs.LstmState(*incoming),
        *_dense_inputs(gates, cell),
        *grads,
        pixel_sizes(grads[1]),
    )
    return grads


def _backward_outputs(gates: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return empty_map(gates, gates.shape[1]), empty_map(gates, gates.shape[1] // 4)


def _save(ctx: Context, inputs: tuple[object, ...], _: object) -> None:
    *tensors, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    grad_gates, grad_cell = _backward_op(*ctx.saved_tensors, *grads, ctx.backend)
    return grad_gates, grad_cell if ctx.needs_input_grad[1] else None, None


_forward_op = register("lstm_gates", _forward, _forward_outputs, (_save, _differentiate), results=3)
_backward_op = register("lstm_gates_backward", _backward, _backward_outputs)
