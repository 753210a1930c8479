"""Each memory's fused step, forward and backward."""
