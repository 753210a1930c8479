"""The choice of device, and steps that never wait for it, with mocks in a GPU's place."""

import os
import sys
from itertools import islice
from unittest.mock import Mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from examples.common.devices import to_device
from examples.common.optimizer import Optimizer
from examples.common.run import Options

# Reading a value from this device raises, so it stands for a GPU that must not be waited for.
CARD = torch.device("meta")


@pytest.fixture
def pinned(monkeypatch):
    tensors = []

    def pin_memory(tensor):
        tensors.append(tensor.clone())
        return tensors[-1]

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    return tensors


class Copies(TorchDispatchMode):
    """Fails at an operation that takes a CPU tensor to the card, but for a queued, pinned copy."""

    def __init__(self, pinned):
        super().__init__()
        self.pinned, self.count = pinned, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, kwargs, result)) if torch.is_tensor(x)]
        if {x.device.type for x in tensors if x.dim()} == {"cpu", CARD.type}:
            assert operation is torch.ops.aten._to_copy.default
            assert kwargs.get("non_blocking")
            assert args[0].is_contiguous()
            assert any(args[0] is x for x in self.pinned)
            self.count += 1
        return result


class NoLists(TorchFunctionMode):
    """Fails where a Python list goes to the card: a blocking copy, which `Copies` cannot see."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.__name__ in ("__getitem__", "tensor", "as_tensor", "new_tensor"):
            assert not (result.device == CARD and any(isinstance(x, list) for x in args))
        return result


@pytest.mark.parametrize(
    ("command", "copies"),
    [
        ("copy", 2),
        ("copy --task sort --batch-size 2", 2),
        ("omniglot --classes 2 --batch-size 1", 3),
        ("omniglot --classes 2 --batch-size 1 --encoder conv --no-wipe", 4),
        ("regression --model mann", 2),
        ("slot_filling --model mann", 3),
    ],
)
def test_no_training_step_waits_for_the_card(
    example, short_copy, omniglot_zips, pinned, monkeypatch, command, copies
):
    class Done(Exception):
        pass

    def train(run, name, model, recipe, losses, validate):
        run.device = CARD
        optimizer = Optimizer(model.to(CARD), recipe.learning_rate)
        # SOAP finds new bases in its second step.
        with Copies(pinned) as watched, NoLists():
            for step, loss in enumerate(islice(losses(model, 2, 0.0), 2)):
                loss.backward()
                optimizer.step(step, 2)
        assert watched.count == 2 * copies
        raise Done

    name = command.split()[0]
    monkeypatch.setattr(f"examples.{name}.__main__.train", train)
    monkeypatch.setattr("examples.omniglot.episodes.STEPS_PER_CLASS", 1)
    monkeypatch.setattr("examples.regression.__main__.STEPS", 2)
    # torch offers its fused and foreach operations only on real devices.
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", Mock())
    clip = torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *args, foreach: clip(*args))
    data = ["--data", omniglot_zips] if name == "omniglot" else []
    with pytest.raises(Done):
        example(command, *data, "--device cpu --backend reference")


def test_a_run_on_the_cpu_copies_nothing():
    tensor = torch.ones(2, 3).T
    assert to_device(tensor, torch.device("cpu")) is tensor


def test_numba_runs_on_the_cpu_of_a_machine_with_a_gpu(example, short_copy, runs_on, monkeypatch):
    monkeypatch.setattr("examples.common.run.torch", Mock(wraps=torch, cuda=Mock()))
    assert Options().on_gpu
    with runs_on("numba"):
        example(short_copy, "--sequences 2 --backend numba")


def test_triton_without_a_gpu_is_refused_before_anything_is_written(example, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert not triton.knobs.runtime.interpret
    output = example("copy --backend triton --device cpu", fails=True)
    assert "--backend triton cannot run on cpu" in output
    assert "TRITON_INTERPRET=1" in output
    assert not os.listdir(tmp_path)
