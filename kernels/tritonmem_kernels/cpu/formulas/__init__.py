"""Each formula once, with its derivative beside it, for the functions and the fused steps."""
