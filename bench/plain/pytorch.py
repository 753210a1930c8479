"""PyTorch as a framework for the plain models: its array operations, loop and derivative."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

Array: TypeAlias = Any  # a torch tensor or a JAX array
Framework: TypeAlias = Any  # a `PyTorch`, or the `Jax` that has the same members


class Result(NamedTuple):
    outputs: Sequence[Array]
    gradients: Any = None  # laid out like the variables


Run: TypeAlias = Callable[[], Result]


class PyTorch:
    cat = staticmethod(torch.cat)
    detach = staticmethod(torch.Tensor.detach)
    log = staticmethod(torch.log)
    roll = staticmethod(torch.roll)
    rsqrt = staticmethod(torch.rsqrt)
    sigmoid = staticmethod(torch.sigmoid)
    softmax = staticmethod(partial(torch.softmax, dim=-1))
    softplus = staticmethod(torch.nn.functional.softplus)
    split = staticmethod(partial(torch.split_with_sizes, dim=-1))
    tanh = staticmethod(torch.tanh)
    where = staticmethod(torch.where)

    def __init__(self, compiled: bool = False) -> None:
        self.inductor = compiled

    @staticmethod
    def least_one_hot(usage: Tensor, count: int) -> Tensor:
        # Faster than a stable sort. It may break a tie differently, which only permutes slots.
        index = usage.topk(count, largest=False).indices
        return (index[..., None] == torch.arange(usage.shape[-1], device=usage.device)).float()

    def compile(self, step: Callable) -> Callable:
        return torch.compile(step, dynamic=False, fullgraph=True) if self.inductor else step

    @staticmethod
    def scan(step: Callable, state: Any, sequences: Sequence[Tensor]) -> Tensor:
        """Stack the outputs of `state, output = step(state, *one step of each sequence)`."""
        outputs = []
        for inputs in zip(*sequences, strict=True):
            state, output = step(state, *inputs)
            outputs.append(output)
        return torch.stack(outputs)

    @staticmethod
    def forward(function: Callable, *arguments: Any, whole: bool = True) -> Run:
        """`whole` lets JAX compile the function as one program."""
        function = torch.no_grad()(function)
        return lambda: Result(function(*arguments))

    @staticmethod
    def forward_backward(
        function: Callable, variables: dict[str, Tensor], constants: Any, seeds: Sequence[Tensor]
    ) -> Run:
        """Differentiate `function(variables, constants)`, given its outputs' gradients `seeds`."""
        leaves = [x.requires_grad_() for x in variables.values()]

        def run() -> Result:
            outputs = function(variables, constants)
            gradients = torch.autograd.grad(outputs, leaves, seeds)
            # Detached, as a graph that outlives its run would upset a later CUDA-graph capture.
            return Result(
                [x.detach() for x in outputs], dict(zip(variables, gradients, strict=True))
            )

        return run
