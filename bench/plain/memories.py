"""A step of each memory. Dimensions: B batch, R read heads, H read plus write heads, W width."""

import torch
from torch import Tensor

from bench.plain import functions
from bench.plain.pytorch import Array, Framework
from bench.settings import DEVICE
from bench.shape import Shape

State = tuple[Array, ...]


def initial_state(shape: Shape) -> tuple[Tensor, ...]:
    state = shape.memory().initial_state(shape.batch, DEVICE)
    if hasattr(state, "usage"):
        return state.contents, state.read_weights, state.usage
    return state.contents, torch.cat([state.read_weights, state.write_weights], 1)


def step(xp: Framework, shape: Shape, state: State, interface: Array) -> tuple[State, Array]:
    """Return the new state and the reads `[B,R,W]`."""
    return (_ntm_step if shape.kind == "ntm" else _lrua_step)(xp, shape, state, interface)


def _ntm_step(xp: Framework, shape: Shape, state: State, interface: Array) -> tuple[State, Array]:
    B, R, W, H = shape.batch, shape.read_heads, shape.width, shape.read_heads + shape.write_heads
    memory, weights = state
    sizes = [H * W, H, H, 3 * H, H, (H - R) * W, (H - R) * W]
    keys, strength, gate, shift, gamma, erase, add = xp.split(interface, sizes)
    keys = xp.tanh(keys.reshape(B, H, W))
    erase, add = xp.sigmoid(erase.reshape(B, H - R, W)), xp.tanh(add.reshape(B, H - R, W))

    content = functions.content_weights(xp, keys, memory, xp.softplus(strength))
    weights = weights + xp.sigmoid(gate)[..., None] * (content - weights)
    weights = functions.circular_shift(xp, weights, xp.softmax(shift.reshape(B, H, 3)))
    weights = functions.sharpen(xp, weights, 1 + xp.softplus(gamma))
    reads = weights[:, :R] @ memory
    return (functions.erase_add(xp, memory, weights[:, R:], erase, add), weights), reads


def _lrua_step(xp: Framework, shape: Shape, state: State, interface: Array) -> tuple[State, Array]:
    B, R, W = shape.batch, shape.read_heads, shape.width
    memory, read_weights, usage = state
    keys, values, strength, gate = xp.split(interface, [R * W, R * W, R, R])
    keys, values = xp.tanh(keys.reshape(B, R, W)), xp.tanh(values.reshape(B, R, W))

    memory, written = functions.lrua_write(
        xp, memory, usage, read_weights, values, xp.sigmoid(gate)
    )
    read_weights = functions.content_weights(xp, keys, memory, xp.softplus(strength))
    usage = 0.99 * usage + xp.detach(read_weights + written).sum(1)
    return (memory, read_weights, usage), read_weights @ memory
