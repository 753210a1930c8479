"""The six memory operations, as differentiable functions.

Dimensions: B batch, N slots, W width, H heads, S shift taps.

Each returns new tensors in its inputs' promoted dtype, and computes in float32 or float64.
`backend` is "auto", "triton", "numba" or "reference". Each is also `torch.ops.tritonmem.NAME`.
"""

from torch import Tensor

from tritonmem.ops.backends import Backend
from tritonmem.ops.functions import FunctionOp, publish
from tritonmem_kernels.contract import COSINE_EPS

__all__ = [
    "circular_shift",
    "content_weights",
    "cosine_similarity",
    "erase_add",
    "lrua_write",
    "sharpen",
]

_COSINE = FunctionOp("cosine_similarity", {"keys": "BHW", "memory": "BNW"}, ["BHN"])
_CONTENT = FunctionOp(
    "content_weights", {"keys": "BHW", "memory": "BNW", "strength": "BH"}, ["BHN"]
)
_SHIFT = FunctionOp("circular_shift", {"weights": "BHN", "shift": "BHS"}, ["BHN"])
_SHARPEN = FunctionOp("sharpen", {"weights": "BHN", "gamma": "BH"}, ["BHN"])
_ERASE_ADD = FunctionOp(
    "erase_add", {"memory": "BNW", "weights": "BHN", "erase": "BHW", "add": "BHW"}, ["BNW"]
)
_LRUA_WRITE = FunctionOp(
    "lrua_write",
    {"memory": "BNW", "usage": "BN", "read_weights": "BHN", "values": "BHW", "gate": "BH"},
    ["BNW", "BHN"],
)


@publish
def cosine_similarity(
    keys: Tensor, memory: Tensor, eps: float = COSINE_EPS, *, backend: Backend = "auto"
) -> Tensor:
    """`k·m / (sqrt(k·k + eps²) · sqrt(m·m + eps²))` for every key and slot.

    keys `[B,H,W]`, memory `[B,N,W]` → `[B,H,N]`.
    """
    return _COSINE.apply((keys, memory), backend, eps)[0]


@publish
def content_weights(
    keys: Tensor,
    memory: Tensor,
    strength: Tensor,
    eps: float = COSINE_EPS,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """The softmax over slots of `strength · cosine_similarity(keys, memory)`.

    keys `[B,H,W]`, memory `[B,N,W]`, strength `[B,H]` → `[B,H,N]`.
    """
    return _CONTENT.apply((keys, memory, strength), backend, eps)[0]


@publish
def circular_shift(weights: Tensor, shift: Tensor, *, backend: Backend = "auto") -> Tensor:
    """`out[i] = Σ_j shift[j] · weights[(i − j + S//2) mod N]`: the last tap moves the focus up.

    weights `[B,H,N]`, shift `[B,H,S]` with S odd → `[B,H,N]`.
    """
    return _SHIFT.apply((weights, shift), backend)[0]


@publish
def sharpen(weights: Tensor, gamma: Tensor, *, backend: Backend = "auto") -> Tensor:
    """`w^γ / Σ w^γ`, as the softmax over slots of `gamma · log(max(weights, 0) + 1e-16)`.

    weights `[B,H,N]`, gamma `[B,H]` → `[B,H,N]`.
    """
    return _SHARPEN.apply((weights, gamma), backend)[0]


@publish
def erase_add(
    memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor, *, backend: Backend = "auto"
) -> Tensor:
    """`memory · Π_h (1 − w_h ⊗ e_h) + Σ_h w_h ⊗ a_h`: all heads erase, then all add.

    memory `[B,N,W]`, weights `[B,H,N]`, erase `[B,H,W]`, add `[B,H,W]` → `[B,N,W]`.
    """
    return _ERASE_ADD.apply((memory, weights, erase, add), backend)[0]


@publish
def lrua_write(
    memory: Tensor,
    usage: Tensor,
    read_weights: Tensor,
    values: Tensor,
    gate: Tensor,
    *,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """Clear the least-used slot, then write `values` where `gate` says.

    Head h writes with `gate · read_weights + (1 − gate) · onehot(the h-th least-used slot)`. A tie
    in usage goes to the lower slot. `usage` has no gradient, and H may not exceed N.

    memory `[B,N,W]`, usage `[B,N]`, read_weights `[B,H,N]`, values `[B,H,W]`, gate `[B,H]`
    → the new memory `[B,N,W]` and the write weights `[B,H,N]`.
    """
    written, weights = _LRUA_WRITE.apply((memory, usage, read_weights, values, gate), backend)
    return written, weights
