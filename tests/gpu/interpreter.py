"""Patches to Triton's interpreter: a bounds guard on every launch, and a tap for other checks."""

import contextlib
import dataclasses
import warnings

import numpy as np
import torch
from triton.runtime import interpreter

_extents = []  # of the running launch's tensors: (first address, one past the last)
_observers = []


class Observer:
    """Is told what interpreted kernels do. `addresses` are the unmasked lanes' only."""

    def launch(self, name): ...

    def access(self, program, addresses, item_size, is_store): ...

    def barrier(self): ...


@contextlib.contextmanager
def observing(observer):
    _observers.append(observer)
    try:
        yield observer
    finally:
        _observers.remove(observer)


def install():
    _guard_accesses()
    _allow_run_time_ranges()
    _patch_language_once_per_launch()
    # It computes overflow checks, at several times the cost of the sum, and then ignores them.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


def _tensors_in(arguments):
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _tensors_in(argument)
        elif isinstance(argument, torch.Tensor) and argument.numel():
            yield argument


def _extent(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _in_one_tensor(addresses):
    if not addresses.size:
        return True
    low, high = int(addresses.min()), int(addresses.max())
    return any(start <= low and high < stop for start, stop in _extents)


def _check_access(builder, pointers, mask, is_store):
    live = np.broadcast_to(mask.data.astype(bool), pointers.data.shape)
    addresses = pointers.data[live]
    if not addresses.size:
        return
    # Each row may lie in a tensor of its own, as the NTM's read and write heads do.
    rows = (row[on] for row, on in zip(*np.atleast_2d(pointers.data, live), strict=True))
    if not (_in_one_tensor(addresses) or all(map(_in_one_tensor, rows))):
        raise IndexError(f"out-of-bounds {'store' if is_store else 'load'}")
    item_size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
    for observer in _observers:
        observer.access(builder.grid_idx, addresses, item_size, is_store)


def _guard_accesses():
    executor, builder = interpreter.GridExecutor, interpreter.InterpreterBuilder
    copy_arguments = executor._init_args_hst
    load, store = builder.create_masked_load, builder.create_masked_store

    def note_arguments(self, args, kwargs):
        args, kwargs = copy_arguments(self, args, kwargs)
        _extents[:] = map(_extent, _tensors_in([*args, *kwargs.values()]))
        for observer in _observers:
            observer.launch(self.fn.__name__)
        return args, kwargs

    def guarded_load(self, pointers, mask, *args, **kwargs):
        _check_access(self, pointers, mask, is_store=False)
        return load(self, pointers, mask, *args, **kwargs)

    def guarded_store(self, pointers, value, mask, *args, **kwargs):
        _check_access(self, pointers, mask, is_store=True)
        return store(self, pointers, value, mask, *args, **kwargs)

    def barrier(self):
        for observer in _observers:
            observer.barrier()

    executor._init_args_hst = note_arguments
    builder.create_masked_load, builder.create_masked_store = guarded_load, guarded_store
    builder.create_barrier = barrier


def _allow_run_time_ranges():
    """Triton 3.6 calls `int` on a one-element array, which numpy 2.4 refuses."""
    patch_tensor = interpreter._patch_lang_tensor

    def patch_index_too(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda x: int(x.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index_too


def _patch_language_once_per_launch():
    """Every call of a device function patches `tl` anew, which is most of a launch's time."""
    call, launch = interpreter.InterpretedFunction.__call__, interpreter.GridExecutor.__call__
    patched_modules = set()

    def call_without_patching(self, *args, **kwargs):
        if self.fn.__module__ in patched_modules:
            return self.rewrite()(*args, **kwargs)
        patched_modules.add(self.fn.__module__)
        return call(self, *args, **kwargs)

    def quiet_launch(self, *args, **kwargs):
        patched_modules.clear()
        # As on a GPU, masked lanes may overflow unseen, and a NaN is no cause for a warning.
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")
            return launch(self, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_without_patching
    interpreter.GridExecutor.__call__ = quiet_launch
