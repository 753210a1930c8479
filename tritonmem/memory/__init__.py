"""The memories: the public protocol in `base`, and a folder for each that has kernels."""
