"""The definition of every formula, in plain PyTorch. The kernels are held to it.

Dimensions: T steps, B batch, N slots, W width, H heads, R read heads, S shift taps, C hidden size.
"""
