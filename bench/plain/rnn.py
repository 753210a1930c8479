"""`MemoryAugmentedRNN` with one layer of each controller.

`features` is the controller's output followed by the reads. The input and output layers are single
products outside the loop, and inside it the controller takes one product (a GRU two).
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bench.plain import memories
from bench.plain.memories import State
from bench.plain.pytorch import Array, Framework
from bench.settings import DEVICE
from bench.shape import Shape

Weights = dict[str, Array]


def arrange_weights(shape: Shape, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
    """A `MemoryAugmentedRNN`'s named parameters, laid out for this model."""
    from_input = parameters["controller.weight_ih_l0"].T
    weights = {
        "input": from_input[: shape.input_size],
        "input_bias": parameters["controller.bias_ih_l0"],
        "recurrent": from_input[shape.input_size :],
        "interface": parameters["interface.weight"].T,
        "interface_bias": parameters["interface.bias"],
        "output": parameters["output.weight"].T,
        "output_bias": parameters["output.bias"],
    }
    if shape.controller != "feedforward":
        hidden, bias = parameters["controller.weight_hh_l0"].T, parameters["controller.bias_hh_l0"]
        if shape.controller == "gru":
            weights |= {"hidden": hidden, "hidden_bias": bias}
        else:
            weights["recurrent"] = torch.cat([hidden, weights["recurrent"]])
            weights["input_bias"] = weights["input_bias"] + bias
    return {name: x.contiguous() for name, x in weights.items()}


def initial_state(shape: Shape) -> tuple[Tensor, ...]:
    """The features, an LSTM's cell, and the memory's state."""
    sizes = [shape.hidden_size + shape.read_heads * shape.width]
    if shape.controller == "lstm":
        sizes.append(shape.hidden_size)
    zeros = (torch.zeros(shape.batch, size, device=DEVICE) for size in sizes)
    return *zeros, *memories.initial_state(shape)


def sequence_model(xp: Framework, shape: Shape) -> Callable[..., Array]:
    """Return a function from `input [T,B,input_size]` to the output."""
    step, reset_step = (xp.compile(partial(f, xp, shape)) for f in (_step, _reset_step))

    def run(
        weights: Weights, initial: State, input: Array, lengths: Array, reset: Array, time: Array
    ) -> Array:
        """`lengths` and `reset` may be None, and `time` is `arange(T)`."""
        gates = _input_layer(weights, input)
        if reset is None:
            features = xp.scan(partial(step, weights), initial, [gates])
        else:
            features = xp.scan(partial(reset_step, weights, initial), initial, [gates, reset])
        output = _output_layer(weights, features)
        # No benchmark uses the final state, so the baseline need not hold it through the padding.
        return output if lengths is None else output * (time[:, None] < lengths)[..., None]

    return run


def streaming_step(
    xp: Framework, shape: Shape, weights: Weights, state: State, input: Array
) -> tuple[State, Array]:
    state, features = _step(xp, shape, weights, state, _input_layer(weights, input))
    return state, _output_layer(weights, features)


def _input_layer(weights: Weights, input: Array) -> Array:
    return input @ weights["input"] + weights["input_bias"]


def _output_layer(weights: Weights, features: Array) -> Array:
    return features @ weights["output"] + weights["output_bias"]


def _step(
    xp: Framework, shape: Shape, weights: Weights, state: State, gates: Array
) -> tuple[State, Array]:
    count = 2 if shape.controller == "lstm" else 1
    hidden, *cell = _control(xp, shape, weights, gates, *state[:count])
    interface = hidden @ weights["interface"] + weights["interface_bias"]
    memory_state, reads = memories.step(xp, shape, state[count:], interface)
    features = xp.cat([hidden, reads.reshape(shape.batch, -1)], 1)
    return (features, *cell, *memory_state), features


def _reset_step(
    xp: Framework,
    shape: Shape,
    weights: Weights,
    initial: State,
    state: State,
    gates: Array,
    reset: Array,
) -> tuple[State, Array]:
    state = tuple(
        xp.where(reset.reshape(-1, *[1] * (old.ndim - 1)), fresh, old)
        for fresh, old in zip(initial, state, strict=True)
    )
    return _step(xp, shape, weights, state, gates)


def _control(
    xp: Framework, shape: Shape, weights: Weights, gates: Array, features: Array, cell: Array = None
) -> State:
    """Return the controller's output, and an LSTM's cell."""
    size = shape.hidden_size
    if shape.controller == "lstm":
        i, f, g, o = xp.split(gates + features @ weights["recurrent"], [size] * 4)
        cell = xp.sigmoid(f) * cell + xp.sigmoid(i) * xp.tanh(g)
        return xp.sigmoid(o) * xp.tanh(cell), cell
    if shape.controller == "rnn":
        return (xp.tanh(gates + features @ weights["recurrent"]),)

    hidden, reads = xp.split(features, [size, features.shape[1] - size])
    gates = gates + reads @ weights["recurrent"]
    if shape.controller == "feedforward":
        return (xp.tanh(gates),)
    gates, new = xp.split(gates, [2 * size, size])
    from_hidden = hidden @ weights["hidden"] + weights["hidden_bias"]
    hidden_gates, hidden_new = xp.split(from_hidden, [2 * size, size])
    r, z = xp.split(xp.sigmoid(gates + hidden_gates), [size, size])
    new = xp.tanh(new + r * hidden_new)
    return (new + z * (hidden - new),)
