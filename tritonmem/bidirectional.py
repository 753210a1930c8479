"""`Bidirectional`: two models that read a sequence in opposite directions."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.rnn import PackedSequence

from tritonmem.rnn import MemoryAugmentedRNN
from tritonmem.sequences import Batch
from tritonmem.state import RNNState


class Bidirectional(nn.Module):
    """Two models read each row's real steps in opposite directions.

    Their outputs are joined along the last axis, forward first.

    Args:
        forward: the model that reads from the first step on.
        backward: the model that reads from the last, with the same `input_size` and `batch_first`.
            By default a copy of `forward`, whose parameters `reset_parameters` draws anew.
    """

    def __init__(
        self, forward: MemoryAugmentedRNN, backward: MemoryAugmentedRNN | None = None
    ) -> None:
        super().__init__()
        self.forward_model = _check_model("forward", forward)
        self.backward_model = (
            _redrawn_copy(forward) if backward is None else _check_model("backward", backward)
        )
        self._check_agreement()

    def forward(
        self,
        input: Tensor | PackedSequence,
        states: Sequence[RNNState | None] | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        reset: Tensor | None = None,
    ) -> tuple[Any, tuple[RNNState, RNNState]]:
        """Run a sequence, in any form that the models take, and return both final states.

        Args:
            input: `[T,B,input_size]`; the output's last axis has both models' `output_size`.
            states: where the forward and the backward model start. Either may be None.
            lengths: `[B]`. The backward model starts at each row's last real step.
            reset: boolean `[T,B]`, set at each episode's first step. The backward model is reset
                at the step before it, where it enters the earlier episode.
        """
        self._check_agreement()  # `batch_first` can be assigned
        forward_state, backward_state = _check_pair(states)
        # This call comes first, as it checks the other arguments.
        ahead, forward_final = self.forward_model(
            input, forward_state, lengths=lengths, reset=reset
        )

        batch = self._batch(input, lengths)
        behind, backward_final = self.backward_model(
            _reversed(batch),
            backward_state,
            lengths=lengths,
            reset=None if reset is None else _backward_reset(reset, batch),
        )
        behind = _reversed(self._batch(behind, lengths))

        joined = torch.cat([_numbers(ahead), _numbers(behind)], -1)
        output = PackedSequence(joined, *ahead[1:]) if isinstance(ahead, PackedSequence) else joined
        return output, (forward_final, backward_final)

    def _batch(self, sequence: Tensor | PackedSequence, lengths: Any) -> Batch:
        like, batch_first = _numbers(sequence), self.forward_model.batch_first
        return Batch(
            sequence, lengths, None, batch_first, like.shape[-1], [like.dtype], like.device
        )

    def _check_agreement(self) -> None:
        for name in ("input_size", "batch_first"):
            expected, got = getattr(self.forward_model, name), getattr(self.backward_model, name)
            if got != expected:
                raise ValueError(
                    f"backward: expected {name}={expected}, as in forward, got {name}={got}"
                )


def _numbers(sequence: Tensor | PackedSequence) -> Tensor:
    return sequence.data if isinstance(sequence, PackedSequence) else sequence


def _reversed(batch: Batch) -> Tensor | PackedSequence:
    """The batch in the form that it came in, with each row's real steps reversed."""
    return batch.restore_output(_flip_real_steps(batch.input, batch.padding))


def _backward_reset(reset: Tensor, batch: Batch) -> Tensor:
    """Read backwards, an episode starts one step after another one's first step."""
    by_step = (reset.T if batch.batch_first else reset).reshape(*batch.input.shape[:2], 1)
    firsts = _flip_real_steps(by_step, batch.padding)[..., 0]
    return batch.restore(torch.cat([torch.zeros_like(firsts[:1]), firsts[:-1]]))


def _flip_real_steps(sequence: Tensor, padding: Tensor | None) -> Tensor:
    """Reverse each row of `[T,B,·]`, and leave its padding at the end."""
    if padding is None:
        return sequence.flip(0)
    step = torch.arange(sequence.shape[0], device=sequence.device)[:, None]
    source = torch.where(padding, step, (~padding).sum(0) - 1 - step)
    return sequence.gather(0, source[..., None].expand_as(sequence))


def _check_model(name: str, model: MemoryAugmentedRNN) -> MemoryAugmentedRNN:
    if not isinstance(model, MemoryAugmentedRNN):
        raise TypeError(f"{name}: expected a MemoryAugmentedRNN, got {type(model).__name__}")
    return model


def _check_pair(states: Sequence[RNNState | None] | None) -> Sequence[RNNState | None]:
    if states is None:
        return None, None
    expected = "states: expected a pair (forward state, backward state)"
    if not isinstance(states, tuple | list):
        raise TypeError(f"{expected}, got {type(states).__name__}")
    if len(states) != 2:
        raise ValueError(f"{expected}, got {len(states)} items")
    return states


@torch.no_grad()
def _redrawn_copy(model: MemoryAugmentedRNN) -> MemoryAugmentedRNN:
    try:
        copy = deepcopy(model)
    except (RuntimeError, TypeError) as error:  # as after pruning, or with a lock in a module
        raise ValueError(
            f"backward: expected a model, as forward cannot be copied, got None ({error})"
        ) from error
    # NaN shows which parameters no `reset_parameters` reaches. Lazy and meta ones have no values.
    for parameter in _parameters_with_values(copy).values():
        parameter.fill_(torch.nan)
    copy.reset_parameters()
    if missed := [name for name, x in _parameters_with_values(copy).items() if x.isnan().any()]:
        raise ValueError(
            f"backward: expected a model, as no reset_parameters() draws {', '.join(missed)} "
            f"anew, got None. Pass a second model, or add that method to the module."
        )
    return copy


def _parameters_with_values(model: nn.Module) -> dict[str, Tensor]:
    return {
        name: x
        for name, x in model.named_parameters()
        if x.is_floating_point() and not (x.is_meta or is_lazy(x))
    }
