import pytest

from kvdoctor_exporters import agent
from tests.exporters.stand_ins import PATIENCE_SECONDS


@pytest.fixture(autouse=True)
def patient_agent(monkeypatch):
    """On a busy machine, a cycle must not go on without a reading that the test counts on."""
    monkeypatch.setattr(agent, "LONGEST_PATIENCE", PATIENCE_SECONDS)
