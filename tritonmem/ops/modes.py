"""Lengths and resets, turned into what each batch row does at each step."""

from collections.abc import Sequence, Sized

import torch
from torch import Tensor

from tritonmem.checks import check_tensor
from tritonmem.ops.operation import LIBRARY
from tritonmem_kernels.contract import HOLD
from tritonmem_kernels.torch_internals import assert_on_device, is_exporting_to_onnx

_INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def reset_modes(reset: Tensor | None, shape: Sequence[int], device: torch.device) -> Tensor | None:
    if reset is None:
        return None
    check_tensor("reset", reset, shape, (torch.bool,), device)
    return reset.to(torch.int8)  # RUN is 0 and RESET is 1


def find_padding(lengths: Tensor | Sequence[int], shape: Sequence[int], input: Tensor) -> Tensor:
    """Return a boolean `[T,B]`, given `input [T,B,·]` and lengths of the expected `shape`."""
    if not isinstance(lengths, Tensor):
        if not isinstance(lengths, Sized):
            raise TypeError(f"lengths: expected a tensor or a sequence, got {lengths!r}")
        lengths = torch.tensor(lengths, dtype=None if len(lengths) else torch.int64, device="cpu")
    check_tensor("lengths", lengths, shape, _INTEGER_DTYPES)
    steps = input.shape[0]
    lengths = lengths.long()
    if not (torch.compiler.is_compiling() and is_exporting_to_onnx()):  # whose graphs cannot raise
        lengths = torch.ops.tritonmem._checked_lengths(lengths, steps)
    lengths = lengths.to(input.device)
    return torch.arange(steps, device=input.device)[:, None] >= lengths.view(1, -1)


def with_padding(modes: Tensor | None, padding: Tensor) -> Tensor:
    return padding.to(torch.int8) * HOLD if modes is None else modes.masked_fill(padding, HOLD)


def _checked_lengths(lengths: Tensor, steps: int) -> Tensor:
    """An op, so that `torch.compile` keeps the check without tracing its branch."""
    checked = lengths.clamp(0, steps)
    if lengths.is_cuda and torch.cuda.is_current_stream_capturing():
        assert_on_device((checked == lengths).all(), "lengths: expected 0 to the steps of input")
    elif not checked.equal(lengths):
        raise ValueError(f"lengths: expected 0 to {steps}, got {lengths[checked != lengths][0]}")
    return checked


_NAME = LIBRARY.define("_checked_lengths(Tensor lengths, SymInt steps) -> Tensor")
LIBRARY.impl(_NAME, _checked_lengths, "CompositeExplicitAutograd")
torch.library.register_fake(f"tritonmem::{_NAME}", lambda x, _: torch.empty_like(x), lib=LIBRARY)
torch.library.register_vmap(
    f"tritonmem::{_NAME}",
    lambda _, axes, *arguments: (torch.ops.tritonmem._checked_lengths(*arguments), axes[0]),
    lib=LIBRARY,
)
