"""The one exception that the examples show as a message instead of a traceback."""


class ExampleError(Exception):
    """Something the user can put right: a flag, a data file, a folder or a diverged run."""
