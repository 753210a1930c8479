"""The built-in controllers' options, parameters and state."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from tritonmem.checks import check_choice, check_fraction, check_tensor
from tritonmem.parameters import leading_weight
from tritonmem.precision import cast, compute_dtype, without_autocast
from tritonmem.reference import controller as definition
from tritonmem.scan.arguments import Layout
from tritonmem.scan.weights import weight_shapes
from tritonmem_kernels.contract import GRU, LSTM, RELU, TANH

ControllerName = Literal["lstm", "gru", "rnn", "feedforward"]
Nonlinearity = Literal["tanh", "relu"]

CONTROLLERS = {"lstm": 2, "gru": 1, "rnn": 1, "feedforward": 0}  # state tensors per layer
NONLINEARITIES = {"tanh": TANH, "relu": RELU}


def check_controller(controller: nn.Module | str, num_layers: int, nonlinearity: str) -> None:
    check_choice("nonlinearity", nonlinearity, NONLINEARITIES)
    if isinstance(controller, nn.Module):
        if not callable(getattr(controller, "initial_state", None)):
            raise TypeError(
                f"controller: expected a module with initial_state(batch_size), "
                f"got {type(controller).__name__} without one"
            )
        if num_layers != 1:
            raise ValueError(f"num_layers: expected 1 with your own controller, got {num_layers}")
    else:
        check_choice("controller", controller, CONTROLLERS)
    if nonlinearity != "tanh" and controller not in ("rnn", "feedforward"):
        raise ValueError(
            f"nonlinearity: applies only to the 'rnn' and 'feedforward' controllers, "
            f"got {nonlinearity!r} with {controller!r}"
        )


def check_dropout(dropout: float, num_layers: int) -> float:
    if check_fraction("dropout", dropout) and num_layers == 1:
        raise ValueError(
            f"dropout: acts between a built-in controller's layers, so expected 0 with "
            f"num_layers=1, got {dropout}"
        )
    return float(dropout)


class BuiltinController(nn.Module):
    """Stacked layers with `nn.LSTM`'s parameter names, gate order and initial values."""

    def __init__(
        self,
        name: str,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        nonlinearity: str,
        dropout: float,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.name, self.input_size, self.hidden_size = name, input_size, hidden_size
        self.num_layers, self.dropout = num_layers, dropout
        self.cell = {"lstm": LSTM, "gru": GRU}.get(name, NONLINEARITIES[nonlinearity])
        self.states_per_layer = CONTROLLERS[name]
        self.layout = Layout(self.cell, num_layers, self.states_per_layer)
        shapes = weight_shapes(self.layout, input_size, hidden_size)
        self.weight_names, self.weight_shapes = list(shapes), list(shapes.values())
        for weight_name, shape in shapes.items():
            setattr(self, weight_name, nn.Parameter(torch.empty(shape, **factory)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self.weight_names]

    def draw_dropout(self, steps: int, like: Tensor) -> Tensor | None:
        """`[T,layers − 1,B,C]`, the factors on what each layer hands up, given `like [B,...]`."""
        if not (self.training and self.dropout):
            return None
        shape = (steps, self.num_layers - 1, like.shape[0], self.hidden_size)
        return nn.functional.dropout(like.new_ones(shape), self.dropout)

    def forward(self, input: Tensor, state: Any) -> tuple[Tensor, Any]:
        """One step in plain PyTorch. The scan does the same, and does not call this."""
        weights = self.weights()
        dtype, count = weights[0].dtype, len(weights) // self.num_layers
        input, *weights = (cast(x, compute_dtype(dtype)) for x in (input, *weights))
        layers = [weights[start : start + count] for start in range(0, len(weights), count)]
        dropout = self.draw_dropout(1, input)
        with without_autocast(input.device):
            output, state = definition.step(
                self.cell, layers, input, state, None if dropout is None else dropout[0]
            )
        return cast(output, dtype), state

    def initial_state(self, batch_size: int) -> tuple[tuple[Tensor, ...], ...]:
        weight: Any = leading_weight(self, self.weight_names[0])
        shape, dtype = (batch_size, self.hidden_size), compute_dtype(weight.dtype)
        return tuple(
            tuple(
                torch.zeros(shape, dtype=dtype, device=weight.device)
                for _ in range(self.states_per_layer)
            )
            for _ in range(self.num_layers)
        )

    def check_state(
        self, state: Any, batch_size: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        expected = [self.states_per_layer] * self.num_layers
        layout: object = type(state).__name__
        if isinstance(state, tuple | list):
            layout = [len(x) if isinstance(x, tuple | list) else type(x).__name__ for x in state]
        if layout != expected:
            raise ValueError(
                f"state.controller: expected a tuple per layer, of lengths {expected}, for this "
                f"{self.name} controller, got {layout}"
            )
        for layer in state:
            for x in layer:
                check_tensor(
                    "state.controller", x, (batch_size, self.hidden_size), (dtype,), device
                )

    def extra_repr(self) -> str:
        sizes = f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"
        return f"{self.name!r}, {sizes}, dropout={self.dropout}"
