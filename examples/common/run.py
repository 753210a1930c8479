"""One run of an example: the flags that all examples take, its device and its output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from matplotlib.figure import Figure
from torch import distributed
from typer import Option

from examples.common import files, folder
from examples.common.devices import require_backend
from examples.common.errors import ExampleError
from tritonmem import Backend


@dataclass(frozen=True)
class Options:
    """Where and how to run. Unlike an example's settings, these may change on `--resume`."""

    out: Annotated[
        Path | None,
        Option(file_okay=False, help="The run's folder.", show_default="runs/EXAMPLE-N"),
    ] = None
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out, or else the latest one.")
    ] = False
    evaluate: Annotated[
        bool, Option("--evaluate", help="Test the model in --out, or else the latest one.")
    ] = False
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False
    backend: Annotated[Backend, Option(help="Which kernels tritonmem runs.")] = "auto"
    device: Annotated[
        Literal["auto", "cpu", "cuda"],
        Option(help="auto is a GPU when there is one, unless the back end is numba."),
    ] = "auto"
    cuda_graphs: Annotated[
        bool, Option("--cuda-graphs", help="Train through torch.compile's CUDA graphs.")
    ] = False

    def __post_init__(self) -> None:
        if self.resume + self.evaluate + self.overwrite > 1:
            raise ExampleError("Pass only one of --resume, --evaluate and --overwrite.")
        if self.backend == "numba" and (self.device == "cuda" or self.cuda_graphs):
            flag = "--cuda-graphs" if self.cuda_graphs else "--device cuda"
            raise ExampleError(f"--backend numba runs on the CPU, and {flag} on a GPU. Drop one.")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise ExampleError("--device cuda needs a GPU, and torch finds none.")
        if self.cuda_graphs and not self.on_gpu:
            raise ExampleError("--cuda-graphs needs a GPU, and this run is on the CPU.")

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu" and self.backend != "numba" and torch.cuda.is_available()

    @property
    def reopens(self) -> bool:
        return self.resume or self.evaluate


class Run:
    """Under torchrun every process trains, and the first one alone writes and prints."""

    def __init__(self, example: str, settings: dict[str, Any], options: Options) -> None:
        self.example, self.options = example, options
        self.settings = {"example": example, **settings}
        if options.out and options.overwrite:
            folder.require_room(options.out, self.settings)
        elif options.out and not options.reopens:
            folder.require_empty(options.out)
        self.rank = int(os.environ.get("RANK", 0))
        self.processes = int(os.environ.get("WORLD_SIZE", 1))
        self.is_main = self.rank == 0
        gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        self.device = torch.device(gpu if options.on_gpu else "cpu")

    @cached_property
    def folder(self) -> Path:
        """Claimed on first use, so that a run which cannot start leaves everything as it was."""
        path = self.options.out or folder.new_folder(self.example)
        if not self.options.reopens:
            folder.start_run(path, self.settings)
        return path

    @contextmanager
    def process_group(self) -> Iterator[None]:
        if self.options.on_gpu:
            torch.cuda.set_device(self.device)
        if self.options.on_gpu or self.options.backend == "triton":
            require_backend(self.options.backend, self.device)
        if self.processes > 1:
            distributed.init_process_group(distributed.get_default_backend_for_device(self.device))
        try:
            yield
        finally:
            if self.processes > 1:
                distributed.destroy_process_group()

    def say(self, text: str) -> None:
        if self.is_main:
            print(text)

    def report(self, metrics: dict[str, Any], **pictures: Figure) -> None:
        if self.is_main:
            files.write_json(self.folder / folder.METRICS, metrics)
            for name, picture in pictures.items():
                files.write_picture(self.folder / f"{name}.png", picture)
            names = ", ".join([folder.METRICS, *(f"{name}.png" for name in pictures)])
            self.say(f"Wrote {names} in {self.folder}")
