"""The Triton back end. `contract` says what it provides."""

from collections.abc import Callable, Sequence
from typing import Any

from tritonmem_kernels.gpu import scan, time_loop
from tritonmem_kernels.gpu.functions.erase_add import erase_add, erase_add_backward
from tritonmem_kernels.gpu.functions.location import (
    circular_shift,
    circular_shift_backward,
    sharpen,
    sharpen_backward,
)
from tritonmem_kernels.gpu.functions.lrua_write import lrua_write, lrua_write_backward
from tritonmem_kernels.gpu.functions.similarity import (
    content_weights,
    content_weights_backward,
    cosine_similarity,
    cosine_similarity_backward,
)

__all__ = [
    "circular_shift",
    "circular_shift_backward",
    "content_weights",
    "content_weights_backward",
    "cosine_similarity",
    "cosine_similarity_backward",
    "erase_add",
    "erase_add_backward",
    "lrua_write",
    "lrua_write_backward",
    "run",
    "scan",
    "sharpen",
    "sharpen_backward",
    "start",
]


def run(plan: Callable, tensors: Sequence[Any], *settings: Any) -> Any:
    return plan(tensors, *settings)


def start(plan: Callable, tensors: Sequence[Any], *settings: Any) -> tuple[Any, Callable]:
    results, memory = plan(tensors, *settings)
    return results, time_loop.prepare_steps(memory)
