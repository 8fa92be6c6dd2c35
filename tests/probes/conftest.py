import contextlib

import pytest


@pytest.fixture
def start():
    """Enter a context until the test ends."""
    with contextlib.ExitStack() as started:
        yield started.enter_context
