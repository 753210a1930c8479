"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

A memory is of no use until its writes and reads agree, and Adam crosses that plateau slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
VARIANCE_DECAY = 0.99
STEPS_PER_BASIS = 20
MOST_ROWS_ROTATED = 450  # more, as in a large LSTM's gates, would cost as much as the model


class Soap(torch.optim.Optimizer):
    """For parameters with two or more axes; the later ones count as columns."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            gradient, state = parameter.grad.flatten(1), self.state[parameter]
            if not state:
                state.update(_initial_state(gradient))
            direction = _direction(gradient, state).view(parameter.shape)
            parameter.sub_(direction, alpha=group["lr"])
            _follow_covariance(gradient, state)


def _initial_state(gradient: Tensor) -> dict[str, Any]:
    axes = (1, 0) if len(gradient) <= MOST_ROWS_ROTATED else (1,)
    identities = {axis: torch.eye(gradient.shape[axis], device=gradient.device) for axis in axes}
    return {
        "step": 0,
        "mean": gradient.new_zeros(gradient.shape),  # both moments are kept rotated
        "variance": gradient.new_zeros(gradient.shape),
        "covariances": {axis: torch.zeros_like(eye) for axis, eye in identities.items()},
        "bases": identities,
    }


def _rotate(matrix: Tensor, bases: dict[int, Tensor], *, back: bool = False) -> Tensor:
    for axis, basis in bases.items():
        basis = basis.T if back else basis
        matrix = matrix @ basis if axis else basis.T @ matrix
    return matrix


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    state["step"] += 1
    rotated = _rotate(gradient, state["bases"])
    state["mean"].lerp_(rotated, 1 - MOMENTUM)
    state["variance"].lerp_(rotated.square_(), 1 - VARIANCE_DECAY)
    # The mean is left biased towards zero, which makes a warm-up of about 20 steps.
    deviation = state["variance"].div(1 - VARIANCE_DECAY ** state["step"]).sqrt_().add_(1e-8)
    return _rotate(state["mean"] / deviation, state["bases"], back=True)


def _follow_covariance(gradient: Tensor, state: dict[str, Any]) -> None:
    step, bases = state["step"], state["bases"]
    if step % 2:  # every other gradient is enough, at half the cost
        return
    for axis, covariance in state["covariances"].items():
        samples = gradient if axis else gradient.T
        covariance.addmm_(samples.T, samples, beta=VARIANCE_DECAY**2)
    if step < STEPS_PER_BASIS / 2 or step % STEPS_PER_BASIS == 0:
        mean = _rotate(state["mean"], bases, back=True)
        for axis, covariance in state["covariances"].items():
            # One step of power iteration, with the directions of most variance first.
            product = (covariance / (covariance.trace() + 1e-30)) @ bases[axis] + 1e-8 * bases[axis]
            order = (product * bases[axis]).sum(0).argsort(descending=True, stable=True)
            state["variance"] = state["variance"].index_select(axis, order)
            bases[axis] = torch.linalg.qr(product[:, order]).Q
        state["mean"] = _rotate(mean, bases)
