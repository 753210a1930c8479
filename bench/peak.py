"""How far a call raises the peak of the memory in use."""

import re
from collections.abc import Callable
from pathlib import Path

import torch

from bench.settings import ON_GPU

_RESET_PEAK = Path("/proc/self/clear_refs")
MEASURABLE = ON_GPU or _RESET_PEAK.exists()


def peak_growth(run: Callable[[], object]) -> int:
    """Bytes. On a CPU they are resident ones, so memory freed earlier but still held hides some."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    _RESET_PEAK.write_text("5")
    before = _resident_peak()
    run()
    return _resident_peak() - before


def _resident_peak() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
