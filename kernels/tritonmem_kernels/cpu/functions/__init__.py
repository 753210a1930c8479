"""The six functions and their gradients, on the same device functions as the fused steps.

A memory of any strides is read a tile at a time; the smaller arguments are made contiguous.
"""
