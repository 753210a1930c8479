"""The gate between two weightings, which both memories use."""

import triton
import triton.language as tl


@triton.jit
def interpolate(gate: tl.tensor, opened: tl.tensor, closed: tl.tensor) -> tl.tensor:
    return gate * opened + (1.0 - gate) * closed


@triton.jit
def interpolate_backward(
    grad: tl.tensor, gate: tl.tensor, opened: tl.tensor, closed: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Gradients in the order of the arguments; the gate's is still to be summed over slots."""
    return grad * (opened - closed), grad * gate, grad * (1.0 - gate)
