"""What a run is recorded with: hardware and versions."""

import importlib.metadata
import platform
from typing import Any

import torch

from bench.settings import DEVICE, ON_GPU, TINY

PACKAGES = ("tritonmem", "torch", "triton", "numba", "jax")


def describe_machine(cpu: dict[str, Any]) -> dict[str, Any]:
    """`cpu` is pytest-benchmark's description of the processor."""
    versions: dict[str, str | None] = {"Python": platform.python_version()}
    for package in PACKAGES:
        for found in importlib.metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    if ON_GPU:
        versions |= (
            {"ROCm": torch.version.hip} if torch.version.hip else {"CUDA": torch.version.cuda}
        )
    return {
        "device": DEVICE.type,
        "gpu": torch.cuda.get_device_name() if ON_GPU else None,
        "cpu": cpu.get("brand_raw", platform.machine()),
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "system": platform.system(),
        "versions": versions,
        "tiny": TINY,
    }
