"""What a case should show. Goals are reported, never asserted: times depend on the machine."""

from typing import NamedTuple

PLAIN = ("eager", "compiled", "jax")
GRAPH = "-graph"  # ends the name of a contender that is replayed from a CUDA graph
PRODUCT_BOUND = 1 / 3


class Goal(NamedTuple):
    """tritonmem should be `speedup` times as fast as `baseline`, a contender or "fastest"."""

    baseline: str
    speedup: float
    stretch: bool = False

    def compare(self, seconds: dict[str, float]) -> tuple[float, float] | None:
        """The speed-up measured and the one wanted; None if a contender was not timed."""
        ours = seconds.get("tritonmem" + GRAPH * self.baseline.endswith(GRAPH))
        names = PLAIN if self.baseline == "fastest" else [self.baseline]
        theirs = min((seconds[name] for name in names if name in seconds), default=None)
        if ours is None or theirs is None:
            return None
        # No memory kernel can speed up the controller's products.
        product_bound = seconds.get("products", 0) > PRODUCT_BOUND * theirs
        return theirs / ours, min(self.speedup, 1) if product_bound else self.speedup
