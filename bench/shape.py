"""The sizes of a benchmark, and the tritonmem modules that have them."""

import math
import random
from dataclasses import dataclass, replace
from typing import Self

from torch import nn

from bench.settings import BACKEND, DEVICE
from tritonmem import LRUAMemory, MemoryAugmentedRNN, NTMMemory

OUTPUT_SIZE = 8
CONTROLLERS = ("lstm", "gru", "rnn", "feedforward")


@dataclass(frozen=True)
class Shape:
    kind: str
    batch: int
    steps: int
    slots: int
    width: int
    read_heads: int = 1
    write_heads: int = 1  # NTM only; an LRUA head both reads and writes
    input_size: int = 9
    hidden_size: int = 100
    controller: str = "lstm"

    @classmethod
    def draw(cls, rng: random.Random) -> Self:
        """Log-uniform sizes, small enough for eager PyTorch to train in a second or two."""

        def size(low: int, high: int) -> int:
            return round(math.exp(rng.uniform(math.log(low), math.log(high))))

        while True:
            shape = cls(
                kind=rng.choice(["ntm", "lrua"]),
                batch=size(1, 64),
                steps=size(8, 100),
                slots=size(16, 16384),
                width=size(8, 128),
                read_heads=size(1, 6),
                write_heads=size(1, 4),
                input_size=size(4, 256),
                hidden_size=size(32, 256),
                controller=rng.choice(CONTROLLERS),
            )
            if shape.memory_bytes * shape.steps * shape.write_heads <= 2**28:
                return shape

    @property
    def memory_bytes(self) -> int:
        """|M|, the size of one `[B,N,W]` memory."""
        return 4 * self.batch * self.slots * self.width

    def shrunk(self) -> Self:
        return replace(self, batch=2, steps=3, slots=12, width=5, input_size=3, hidden_size=6)

    def describe_memory(self) -> str:
        heads = f"{self.read_heads}+{self.write_heads}" if self.kind == "ntm" else self.read_heads
        sizes = f"{self.batch}×{self.slots}×{self.width}"
        return f"{self.kind.upper()} {sizes}, {heads} heads, {self.steps} steps"

    def describe(self) -> str:
        return f"{self.describe_memory()}, {self.controller} {self.input_size}→{self.hidden_size}"

    def memory(self) -> NTMMemory | LRUAMemory:
        if self.kind == "lrua":
            return LRUAMemory(self.slots, self.width, heads=self.read_heads, backend=BACKEND)
        return NTMMemory(
            self.slots,
            self.width,
            read_heads=self.read_heads,
            write_heads=self.write_heads,
            backend=BACKEND,
        )

    def rnn(self, controller: nn.Module | None = None) -> MemoryAugmentedRNN:
        return MemoryAugmentedRNN(
            self.input_size,
            self.hidden_size,
            output_size=OUTPUT_SIZE,
            memory=self.memory(),
            controller=controller or self.controller,
            device=DEVICE,
        )
