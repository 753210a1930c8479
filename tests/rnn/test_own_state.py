"""With `lengths` or `reset`, an own controller's state is masked rightly or refused."""

import pytest
import torch
from torch import nn

from tests.support.bound import assert_trees_close, assert_trees_equal
from tests.support.errors import refuses
from tests.support.models import (
    HIDDEN_SIZE,
    INPUT_SIZE,
    any_memory,
    make_rnn,
    masked_inputs,
    random_input,
    with_gradients,
)
from tests.support.tensors import map_floats

each_mask = pytest.mark.parametrize(
    "mask", [{"lengths": [3, 3]}, {"reset": torch.zeros(3, 2).bool()}], ids=["lengths", "reset"]
)


class Controller(nn.Linear):
    def __init__(self, start, advance=lambda state, hidden: state):
        super().__init__(INPUT_SIZE, HIDDEN_SIZE)
        self.initial_state, self.advance = start, advance

    def forward(self, input, state):
        hidden = super().forward(input)
        return hidden, self.advance(state, hidden)


def append(cache, hidden):
    return torch.cat([cache, hidden[:, None]], 1)


CHANGING = {
    "empty_cache": (lambda batch: torch.zeros(batch, 0, HIDDEN_SIZE), append, "[[2, 1, 5]]"),
    "cache_of_one": (lambda batch: torch.zeros(batch, 1, HIDDEN_SIZE), append, "[[2, 2, 5]]"),
    "list": (lambda batch: [], lambda state, hidden: [*state, hidden], "[[2, 5]]"),
    "none_at_first": (lambda batch: None, lambda state, hidden: hidden, "[[2, 5]]"),
}


@each_mask
@pytest.mark.parametrize(("start", "advance", "got"), CHANGING.values(), ids=CHANGING)
def test_a_state_that_changes_shape_is_refused(start, advance, got, mask):
    with refuses(ValueError, "the controller's new state", "the initial state's shapes", got):
        make_rnn(None, controller=Controller(start, advance))(random_input(), **mask)


def test_a_state_may_grow_without_masks_and_is_then_refused_with_them():
    rnn, input = make_rnn(None, controller=Controller(*CHANGING["empty_cache"][:2])), random_input()
    _, state = rnn(input, rnn(input)[1])
    assert state.controller.shape == (2, 6, HIDDEN_SIZE)
    with refuses(ValueError, "state.controller", "[[2, 0, 5]]", "[[2, 6, 5]]"):
        rnn(input, state, lengths=[3, 1])


NOT_BATCH_FIRST = {
    "as_many_layers_as_rows": (lambda batch: torch.zeros(2, batch, HIDDEN_SIZE), "[2, 1, 5]"),
    "one_layer_more": (lambda batch: torch.zeros(3, batch, HIDDEN_SIZE), "[3, 2, 5]"),
    "shared_by_the_rows": (lambda batch: torch.zeros(2), "[2]"),
    "scalar": (lambda batch: torch.tensor(0), "[]"),
    "number": (lambda batch: 0, "int"),
}


@each_mask
@pytest.mark.parametrize(("start", "got"), NOT_BATCH_FIRST.values(), ids=NOT_BATCH_FIRST)
def test_a_state_without_the_batch_first_is_refused_with_masks_only(start, got, mask):
    rnn, input = make_rnn(None, controller=Controller(start)), random_input()
    assert_trees_equal(rnn(input, rnn.initial_state(2))[0], rnn(input)[0])
    with pytest.raises(ValueError, match=r"controller\.initial_state.* the batch first") as error:
        rnn(input, **mask)
    assert str(error.value).endswith(f"got {got}")


@any_memory
@pytest.mark.parametrize("controller", ["lstm", "own"])
@pytest.mark.parametrize("hooked", [False, True])
def test_nan_in_the_state_of_an_empty_row_reaches_no_gradient(
    kind, controller, hooked, any_backend, device
):
    rnn = make_rnn(kind, controller=controller, backend=any_backend, device=device)
    if hooked:
        (rnn.memory or rnn.controller).register_forward_hook(lambda *_: None)
    inputs = masked_inputs(rnn)

    def run():
        output, state = rnn(**inputs)
        return with_gradients((output, state.select([0, 1])), rnn), state.select([2])

    expected, _ = run()
    map_floats(lambda x: x[2].fill_(torch.nan), inputs["state"])
    found, held = run()
    assert_trees_close(found, expected)
    assert held.reads.isnan().all()
