"""An LSTM cell's gates: on the CPU in one pass, which keeps only its inputs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastsod.backend import current_backend
from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import launch
from fastsod.ops.maps import dense_map, pixel_sizes, runs_kernel
from fastsod.ops.registration import register
from fastsod.tensors import empty_map


class LSTMState(NamedTuple):
    hidden: Tensor
    cell: Tensor
    output_gate: Tensor


def lstm_gates(gates: Tensor, cell: Tensor | None) -> LSTMState:
    """The next state, from (B, 4C, H, W) gates in the order i, f, o, g. None is a zero cell."""
    if runs_kernel(gates) and gates.shape[1] % 4 == 0:
        if cell is not None:
            shape = (len(gates), gates.shape[1] // 4, *gates.shape[2:])
            check_tensor("cell", cell, shape, (gates.dtype,), gates.device)
            cell = dense_map(cell)
        return LSTMState(*_forward_op(dense_map(gates), cell, current_backend()))
    write, forget, output, candidate = gates.chunk(4, dim=1)
    written, output = write.sigmoid() * candidate.tanh(), output.sigmoid()
    cell = written if cell is None else torch.addcmul(written, forget.sigmoid(), cell)
    return LSTMState(output * cell.tanh(), cell, output)


def _forward(gates: Tensor, cell: Tensor | None, backend: str) -> tuple[Tensor, Tensor, Tensor]:
    state = _forward_outputs(gates)
    addresses = [item.data_ptr() for item in state]
    launch("lstm_gates", backend, gates.device, gates, cell, addresses, pixel_sizes(state[0]))
    return state


def _forward_outputs(gates: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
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
    addresses = [0 if grad is None else grad.data_ptr() for grad in incoming]
    grads = _backward_outputs(gates)
    launch(
        "lstm_gates_backward",
        backend,
        gates.device,
        addresses,
        gates,
        cell,
        *grads,
        pixel_sizes(grads[1]),
    )
    return grads


def _backward_outputs(gates: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_map(gates, gates.shape[1]), empty_map(gates, gates.shape[1] // 4)


def _save(ctx: Any, inputs: tuple[Any, ...], _: Any) -> None:
    *tensors, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    grad_gates, grad_cell = _backward_op(*ctx.saved_tensors, *grads, ctx.backend)
    return grad_gates, grad_cell if ctx.needs_input_grad[1] else None, None


_forward_op = register("lstm_gates", _forward, _forward_outputs, (_save, _differentiate), results=3)
_backward_op = register("lstm_gates_backward", _backward, _backward_outputs)
