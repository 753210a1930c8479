"""Module hooks, which the scan would overlook, as it calls no submodule.

The built-in controller's pre-hooks fire once a call, as `nn.LSTM`'s do: they prepare its weights
(pruning, `spectral_norm`, DropConnect). Every other hook fires whenever its module is called, so
the model then runs step by step.
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.modules import module as registry
from torch.utils.hooks import BackwardHook

Hooks = dict[int, Callable]


def has_global_hooks() -> bool:
    hooks = (
        registry._global_forward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_backward_pre_hooks
        or registry._global_backward_hooks
    )
    return len(hooks) > 0  # `torch.compile` cannot take `bool` of a dictionary


def has_hooks(module: Any) -> bool:
    hooks = (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
    return len(hooks) > 0


def has_step_hooks(controller: Any) -> bool:
    """Whether the built-in controller has hooks that want every step."""
    forward = controller._forward_hooks and _forward_hooks(controller, closing=False)
    return len(forward or controller._backward_pre_hooks or controller._backward_hooks) > 0


def open_call(controller: nn.Module, input: Any, state: Any) -> tuple[Any, Any]:
    """Run the controller's pre-hooks, and return the input and the state that they leave."""
    args, kwargs = _run_pre_hooks(controller, controller._forward_pre_hooks, (input, state))
    if len(args) > 2 or set(kwargs) != set(("input", "state")[len(args) :]):
        raise TypeError(
            f"the controller's pre-hook: expected (input, state), got {len(args) + len(kwargs)} "
            f"argument(s)"
        )
    named = dict(zip(("input", "state"), args, strict=False)) | kwargs
    return named["input"], named["state"]


def close_call(controller: nn.Module, args: tuple, result: Any) -> Any:
    """Run the forward hooks that undo a pre-hook."""
    return _run_forward_hooks(controller, _forward_hooks(controller, closing=True), args, result)


def call_step(controller: nn.Module, *args: Any) -> Any:
    """`controller(*args)`, without the hooks of `open_call` and `close_call`."""
    if not controller._forward_pre_hooks:
        return controller(*args)
    args, _ = _run_pre_hooks(controller, registry._global_forward_pre_hooks, args)
    hooks = {**registry._global_forward_hooks, **_forward_hooks(controller, closing=False)}
    after, before = controller._get_backward_hooks()[0], controller._get_backward_pre_hooks()
    if not (after or before):
        return _run_forward_hooks(controller, hooks, args, controller.forward(*args))
    backward = BackwardHook(controller, after, before)
    args = backward.setup_input_hook(args)
    result = _run_forward_hooks(controller, hooks, args, controller.forward(*args))
    return backward.setup_output_hook(result)


def _forward_hooks(controller: nn.Module, closing: bool) -> Hooks:
    """FSDP's frees the weights that its pre-hook gathered, so it must wait for the last step."""
    return {
        key: hook
        for key, hook in controller._forward_hooks.items()
        if str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp") == closing
    }


def _run_pre_hooks(module: nn.Module, hooks: Hooks, args: tuple) -> tuple[tuple, dict]:
    kwargs: dict[str, Any] = {}
    for key, hook in list(hooks.items()):  # a hook may remove itself
        if key in module._forward_pre_hooks_with_kwargs:
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        elif (changed := hook(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    return args, kwargs


def _run_forward_hooks(module: nn.Module, hooks: Hooks, args: tuple, result: Any) -> Any:
    for key, hook in hooks.items():
        takes_kwargs = (
            key in module._forward_hooks_with_kwargs
            or key in registry._global_forward_hooks_with_kwargs
        )
        changed = hook(module, args, {}, result) if takes_kwargs else hook(module, args, result)
        result = result if changed is None else changed
    return result
