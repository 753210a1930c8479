import re

import pytest


def refuses(error, name, expected, got):
    """The block must raise `error`, with the argument's name, what was expected and what came."""
    name, expected, got = map(re.escape, (name, expected, got))
    return pytest.raises(error, match=f"^{name}: .*{expected}.*got .*{got}")
