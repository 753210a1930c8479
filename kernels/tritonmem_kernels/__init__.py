"""The kernels behind tritonmem: `gpu` (Triton) and `cpu` (Numba). Not a public API."""
