"""The reader of files raises this one, since a file that cannot be parsed gives no component to judge."""

from kvdoctor.checks.base import Check
from kvdoctor.model import Severity

MANIFEST_NOT_PARSED = Check(
    id="manifest-not-parsed",
    title="An engine's manifest cannot be parsed",
    severity=Severity.CRITICAL,
    needs="A YAML or JSON file that names an engine and is not a template.",
    why="It cannot be deployed as it is, and none of its settings can be checked.",
    remedy="Correct the file, or leave it out with --exclude.",
)
