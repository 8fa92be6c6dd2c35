import time

import pytest


@pytest.fixture(autouse=True)
def own_surroundings(tmp_path):
    """A fixed time zone, and a journal and working folder of the test's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
        patch.delenv("NO_COLOR", raising=False)
        patch.chdir(tmp_path)
        time.tzset()
        yield
    time.tzset()
