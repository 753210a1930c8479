"""A driver with no card behind it: the real launchers compile what they would run, and no more."""

import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

# Each card's target, and the shared memory that one program may have, in bytes.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 166912),
    "sm_90": (GPUTarget("cuda", 90, 32), 232448),
    "sm_100": (GPUTarget("cuda", 100, 32), 232448),
    "sm_120": (GPUTarget("cuda", 120, 32), 101376),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 65536),
}


class StandInDriver:
    """`launches` collects each launch's kernel name, `binaries` and `ptx` each new compilation."""

    def __init__(self, name):
        self.name, (self.target, self.shared_memory) = name, TARGETS[name]
        self.launches, self.binaries, self.ptx = [], [], []
        self.stream, self.streams = 0, []  # the current one, and that of each launch
        self.utils = SimpleNamespace(
            load_binary=self.load_binary,
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 2**30},
        )

    def load_binary(self, name, binary, shared_memory, device):
        self.binaries.append(SimpleNamespace(name=name, code=binary, shared_memory=shared_memory))
        return 1, 1, 0, 0, 1024

    def note_ptx(self, module, function, name, files, key):
        self.ptx += [Path(path).read_text() for path in files.values() if path.endswith(".ptx")]

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self  # Triton keeps its compiled kernels by device, so each driver starts afresh

    def get_current_stream(self, device=None):
        return self.stream

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, *arguments):
            self.launches.append(metadata.name)
            self.streams.append(stream)

        return launch


def activate(name):
    """For the rest of this process, which must not be interpreting."""
    driver = StandInDriver(name)
    torch.version.hip = "stand-in" if driver.target.backend == "hip" else None
    triton.runtime.driver.set_active(driver)
    triton.knobs.runtime.kernel_load_start_hook.add(driver.note_ptx)
    return driver


def dump(cubin, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def registers_and_stack(cubin):
    """Registers a thread, and bytes of stack, which is where spills go."""
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", dump(cubin, "-res-usage")).groups()))
