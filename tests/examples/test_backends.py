"""The examples take the same training steps on every back end."""

import pytest


@pytest.fixture
def same_losses(example, saved, backend, device, runs_on):
    def check(*command):
        # At this rate the second loss depends plainly on the first gradient.
        command = (*command, f"--device {device.type} --learning-rate 0.2")
        example(*command, "--backend reference --out reference")
        with runs_on(backend) as calls:
            example(*command, f"--backend {backend} --out kernels")
        assert calls.count("backward") == 2
        expected, actual = (
            [entry["loss"] for entry in saved(out).history[1:]] for out in ("reference", "kernels")
        )
        assert actual == pytest.approx(expected, rel=1e-4)

    return check


def test_copy(same_losses, short_copy):
    same_losses(short_copy, "--sequences 4")


def test_omniglot(same_losses, omniglot_zips, no_pictures, monkeypatch):
    monkeypatch.setattr("examples.omniglot.episodes.STEPS_PER_CLASS", 2)
    monkeypatch.setattr("examples.omniglot.__main__.VALIDATION_EPISODES", 1)
    flags = "--classes 2 --episodes 2 --batch-size 1 --test-episodes 1"
    same_losses("omniglot --data", omniglot_zips, flags)
