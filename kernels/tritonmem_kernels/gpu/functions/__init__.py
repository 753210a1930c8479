"""The six functions: a kernel and a launcher for each, forward and backward."""
