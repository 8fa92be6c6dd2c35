"""The reader of files raises these, since what never reaches a deployment gives no component to judge."""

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

PATCH_MATCHES_NOTHING = Check(
    id="patch-matches-nothing",
    title="A Kustomize patch names an object that the overlay does not have",
    severity=Severity.WARNING,
    needs="An overlay of a stack, with all of its bases.",
    why="Kustomize drops such a patch without a word if it has a `target`, and otherwise builds nothing at all.",
    remedy="Give the object's name, or remove the patch.",
)
