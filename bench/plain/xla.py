"""JAX as a framework for the plain models, with the members of `PyTorch`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.plain.pytorch import Array, Result, Run


class Jax:
    cat = staticmethod(jnp.concatenate)
    detach = staticmethod(jax.lax.stop_gradient)
    log = staticmethod(jnp.log)
    roll = staticmethod(jnp.roll)
    rsqrt = staticmethod(jax.lax.rsqrt)
    sigmoid = staticmethod(jax.nn.sigmoid)
    softmax = staticmethod(jax.nn.softmax)
    softplus = staticmethod(jax.nn.softplus)
    tanh = staticmethod(jnp.tanh)
    where = staticmethod(jnp.where)
    compile = staticmethod(jax.jit)
    inductor = False

    @staticmethod
    def split(array: Array, sizes: Sequence[int]) -> list[Array]:
        return jnp.split(array, np.cumsum(sizes)[:-1], -1)

    @staticmethod
    def least_one_hot(usage: Array, count: int) -> Array:
        return jax.nn.one_hot(jax.lax.top_k(-usage, count)[1], usage.shape[-1])

    @staticmethod
    def scan(step: Callable, state: Any, sequences: Sequence[Array]) -> Array:
        return jax.lax.scan(lambda state, inputs: step(state, *inputs), state, sequences)[1]

    @staticmethod
    def forward(function: Callable, *arguments: Any, whole: bool = True) -> Run:
        function, arguments = jax.jit(function) if whole else function, _from_torch(arguments)
        return lambda: Result(jax.block_until_ready(function(*arguments)))

    @staticmethod
    def forward_backward(function: Callable, *arguments: Any) -> Run:
        @jax.jit
        def differentiate(variables: Any, constants: Any, seeds: Sequence[Array]) -> Result:
            outputs, backward = jax.vjp(lambda x: list(function(x, constants)), variables)
            return Result(outputs, *backward(list(seeds)))

        arguments = _from_torch(arguments)
        return lambda: jax.block_until_ready(differentiate(*arguments))


def _from_torch(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x.numpy(force=True)), tree)
