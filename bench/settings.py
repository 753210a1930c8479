"""Where the benchmarks run: on the GPU if there is one."""

import os

import torch

# A rehearsal of the GPU run: tiny sizes under Triton's interpreter. Its times mean nothing.
TINY = os.environ.get("TRITONMEM_BENCH_TINY") == "1"
ON_GPU = torch.cuda.is_available() and not TINY
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
BACKEND = "triton" if TINY else "auto"
