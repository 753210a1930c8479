"""Which tensors `step(inplace=True)` may overwrite: only the very ones that such a step made.

A view, a `Parameter` or a detached alias of one is another object, and so is copied.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.autograd.graph import increment_version
from torch.utils.weak import WeakIdKeyDictionary

from tritonmem.memory.fused import FusedMemory
from tritonmem.ops.backends import load_kernels
from tritonmem.ops.operation import Inputs, Operation, Settings

_made = WeakIdKeyDictionary()  # each tensor's `_placement` when it was made


def run(
    op: Operation, memory: FusedMemory, inputs: Inputs, settings: Settings, backend: str
) -> Sequence[Tensor]:
    """Call `op` directly, on checked inputs that end with the memory's state."""
    inputs = list(inputs)
    for index in _large(memory):
        if not _is_ours(inputs[index], backend):
            inputs[index] = load_kernels(backend).scan.in_place_copy(inputs[index].detach())
            _made[inputs[index]] = _placement(inputs[index], backend)
    claim(memory, inputs, backend)
    return op.in_place(inputs, settings, backend)


def claim(memory: FusedMemory, inputs: Inputs, backend: str) -> bool:
    """Whether the state may be overwritten. If so, a backward pass that saved it will raise."""
    tensors = [inputs[index] for index in _large(memory)]
    for x in tensors:
        if not isinstance(x, Tensor) or not _is_ours(x, backend):
            return False
    increment_version(tensors)
    return True


def _large(memory: FusedMemory) -> list[int]:
    """Where the checkpointed tensors are, from the end of the state."""
    state = memory.description.state.values()
    return [i - len(state) for i, stored in enumerate(state) if stored.checkpointed]


def _is_ours(tensor: Tensor, backend: str) -> bool:
    made = _made.get(tensor)
    return made is not None and made == _placement(tensor, backend) and not tensor.requires_grad


def _placement(tensor: Tensor, backend: str) -> tuple:
    return backend, tensor.data_ptr(), tensor.shape, tensor.stride()
