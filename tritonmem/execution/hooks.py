"""Module hooks, which the scan would overlook, as it calls no submodule.

The built-in controller's pre-hooks fire once a call, as `nn.LSTM`'s do: they prepare its weights
(pruning, `spectral_norm`, DropConnect). Every other hook fires whenever its module is called, so
the model then runs step by step.
"""

from typing import Any

from torch import nn
from torch.utils.hooks import BackwardHook

from tritonmem_kernels.torch_internals import (
    Hooks,
    backward_hooks,
    forward_hooks,
    global_forward_hooks,
    has_backward_hooks,
    has_hooks,
)


def has_step_hooks(controller: Any) -> bool:
    """Whether the built-in controller has hooks that want every step."""
    return has_hooks(controller) and (
        has_backward_hooks(controller) or len(_own_hooks(controller, closing=False).after) > 0
    )


def has_pre_hooks(controller: Any) -> bool:
    return has_hooks(controller) and len(forward_hooks(controller).before) > 0


def open_call(controller: nn.Module, input: Any, state: Any) -> tuple[Any, Any]:
    """Run the controller's pre-hooks, and return the input and the state that they leave."""
    args, kwargs = _run_pre_hooks(controller, forward_hooks(controller), (input, state))
    if len(args) > 2 or set(kwargs) != set(("input", "state")[len(args) :]):
        raise TypeError(
            f"the controller's pre-hook: expected (input, state), got {len(args) + len(kwargs)} "
            f"argument(s)"
        )
    named = dict(zip(("input", "state"), args, strict=False)) | kwargs
    return named["input"], named["state"]


def close_call(controller: nn.Module, args: tuple, result: Any) -> Any:
    """Run the forward hooks that undo a pre-hook."""
    return _run_forward_hooks(controller, _own_hooks(controller, closing=True), args, result)


def call_step(controller: nn.Module, *args: Any) -> Any:
    """`controller(*args)`, without the hooks of `open_call` and `close_call`."""
    if not has_pre_hooks(controller):
        return controller(*args)
    args, _ = _run_pre_hooks(controller, global_forward_hooks(), args)
    after, before = backward_hooks(controller)
    backward = BackwardHook(controller, after, before) if after or before else None
    args = backward.setup_input_hook(args) if backward else args
    result = controller.forward(*args)
    for hooks in global_forward_hooks(), _own_hooks(controller, closing=False):
        result = _run_forward_hooks(controller, hooks, args, result)
    return backward.setup_output_hook(result) if backward else result


def _run_pre_hooks(module: nn.Module, hooks: Hooks, args: tuple) -> tuple[tuple, dict]:
    kwargs: dict[str, Any] = {}
    for key, hook in list(hooks.before.items()):  # a hook may remove itself
        if key in hooks.taking_kwargs:
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        elif (changed := hook(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    return args, kwargs


def _run_forward_hooks(module: nn.Module, hooks: Hooks, args: tuple, result: Any) -> Any:
    for key, hook in list(hooks.after.items()):
        takes_kwargs = key in hooks.taking_kwargs
        changed = hook(module, args, {}, result) if takes_kwargs else hook(module, args, result)
        result = result if changed is None else changed
    return result


def _own_hooks(controller: nn.Module, closing: bool) -> Hooks:
    """FSDP's frees the weights that its pre-hook gathered, so it must wait for the last step."""
    hooks = forward_hooks(controller)
    after = {
        key: hook
        for key, hook in hooks.after.items()
        if str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp") == closing
    }
    return Hooks(hooks.before, after, hooks.taking_kwargs)
