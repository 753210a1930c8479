"""The error bound that kernels are held to, and the comparison with the float64 reference."""

import copy
import functools

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


def assert_within_bound(actual, expected, rounded, name="result"):
    """`expected` is the reference's in float64, and `rounded` the reference's in float32."""
    assert actual.shape == expected.shape, name
    actual, expected, rounded = actual.detach(), expected.detach(), rounded.detach()
    if expected.numel():
        own_error = (rounded - expected).abs().max().nan_to_num(0, posinf=0)
        bound = max(1e-4 * expected.abs().max() + 1e-6, 4 * own_error)
        error = (actual - expected).abs().max()
        assert error <= bound, f"{name}: error {error:.3g} is past the bound {bound:.3g}"


def call(subject, **inputs):
    return subject(**inputs)


def assert_matches_reference(subject, inputs, backend, device, use=call):
    """Compare all that `use(subject, **inputs)` returns, and its gradients.

    `subject` is a module or one of the six functions.
    """
    actual = evaluate(subject, inputs, backend, device, use)
    expected = evaluate(subject, inputs, "reference", device, use, torch.float64)
    rounded = evaluate(subject, inputs, "reference", device, use)
    for name in expected:
        assert_within_bound(actual[name], expected[name], rounded[name], name)


def evaluate(subject, inputs, backend, device, use=call, dtype=torch.float32):
    """By name: the results, and a fixed random mix's gradients for inputs and parameters."""

    def place(x):
        return x.detach().to(device, dtype).requires_grad_() if _is_float(x) else x.to(device)

    inputs = pytree.tree_map_only(Tensor, place, inputs)
    sources = _by_name("gradient of ", inputs)
    if isinstance(subject, nn.Module):
        subject = copy.deepcopy(subject).to(device, dtype)
        subject.backend = backend
        sources |= _by_name("gradient of ", dict(subject.named_parameters()))
    else:
        subject = functools.partial(subject, backend=backend)

    results = _by_name("result", use(subject, **inputs))
    sources = {name: x for name, x in sources.items() if x.requires_grad}
    loss = mix(results)
    if loss.requires_grad:
        grads = torch.autograd.grad(loss, list(sources.values()), materialize_grads=True)
        results |= dict(zip(sources, grads, strict=True))
    return {name: x.detach() for name, x in results.items()}


def mix(results):
    """A scalar that weighs every number of a pytree differently, and the same way each time."""
    generator = torch.Generator().manual_seed(1)
    return sum(
        (x * torch.randn(x.shape, generator=generator).to(x.device)).sum()
        for x in pytree.tree_leaves(results)
        if _is_float(x)
    )


def assert_trees_close(actual, expected):
    """Two routes to one result, held to the bound without its allowance for a hard case."""
    actual, expected = _by_name("result", actual), _by_name("result", expected)
    assert expected
    assert actual.keys() == expected.keys()
    for name, x in expected.items():
        assert actual[name].dtype == x.dtype, name
        assert_within_bound(actual[name], x, x, name)


def assert_trees_equal(actual, expected):
    torch.testing.assert_close(_by_name("", actual), _by_name("", expected), rtol=0, atol=0)


def _is_float(x):
    return isinstance(x, Tensor) and x.is_floating_point()


def _by_name(prefix, tree):
    leaves = pytree.tree_leaves_with_path(tree)
    return {prefix + pytree.keystr(path): x for path, x in leaves if _is_float(x)}
