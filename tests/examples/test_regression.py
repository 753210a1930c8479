import json

import pytest
import torch

from examples.regression.gaussian_process import LENGTH_SCALE, NOISE, draw, exact_posterior
from examples.regression.models import ModelName, Regressor


@pytest.mark.parametrize("dimensions", [1, 3])
def test_regression_writes_its_figures_and_pictures(example, tmp_path, monkeypatch, dimensions):
    monkeypatch.setattr("examples.regression.__main__.VALIDATION_FUNCTIONS", 2)
    flags = f"--dimensions {dimensions} --functions 2 --batch-size 2 --test-functions 8"
    example("regression --out out", flags)
    figures = json.loads((tmp_path / "out/metrics.json").read_bytes())["negative_log_likelihood"]
    assert list(figures) == ["mann", "ntm", "lstm", "exact posterior"]
    assert min(figures, key=lambda name: figures[name]["100"]) == "exact posterior"
    assert (tmp_path / "out/band.png").exists()


def test_the_posterior_is_the_textbook_one():
    torch.manual_seed(0)
    x, y = draw(30, 1, 2)
    points, past = x[:, 0].double(), y[:-1, 0].double()
    kernel = torch.exp(-(points[:, None] - points).square().sum(-1) / (2 * LENGTH_SCALE**2))
    kernel += NOISE**2 * torch.eye(30)
    weights = torch.linalg.solve(kernel[:-1, :-1], kernel[:-1, -1])
    expected = (weights @ past, (kernel[-1, -1] - weights @ kernel[:-1, -1]).sqrt())
    prediction = exact_posterior(x, y)
    assert [part[-1, 0].item() for part in prediction] == pytest.approx(
        [*map(float, expected)], abs=1e-3
    )
    normal = torch.distributions.Normal(*prediction)
    torch.testing.assert_close(prediction.negative_log_likelihood(y), -normal.log_prob(y))


@pytest.mark.parametrize("name", [*ModelName, "exact posterior"])
def test_a_prediction_sees_only_earlier_values(name):
    torch.manual_seed(0)
    predict = exact_posterior if name == "exact posterior" else Regressor(name, 2, "auto")
    x, y = draw(8, 3, 2)
    changed = y.index_fill(0, torch.tensor(5), 3.0)
    before, after = predict(x, y).mean, predict(x, changed).mean
    torch.testing.assert_close(before[:6], after[:6])
    assert not torch.allclose(before[6], after[6])
