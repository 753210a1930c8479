"""A whole sequence through a built-in controller and a memory, as one autograd node."""
