"""Finding the Kustomize overlays among the inputs. Each is a deployment, and its parts are judged only as built."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import PurePath

from kvdoctor.errors import InputError
from kvdoctor.inputs import trees
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes.kustomize import FILE_NAMES, Overlay, Unmatched, parts_of
from kvdoctor.inputs.signs import mentions_stack
from kvdoctor.model import Certainty, Finding, Severity

UNAPPLIED = "patch-matches-nothing"


def read_overlays(intake: Intake, load: Callable[[str], Document | None]) -> set[str]:
    """Returns the sources that need no reading of their own."""
    given = {each.source for each in intake.documents.values()}
    folders = dict.fromkeys(folder for folder, name in intake.documents if name.endswith((".yaml", ".yml", "ization")))
    found = (load(os.path.normpath(PurePath(folder, name))) for folder in folders for name in FILE_NAMES)
    files = [each for each in found if each]
    bases = {folder for each in files if each.source in given for folder in parts_of(each, intake)}
    built: set[str] = set()
    for file in (each for each in files if os.path.normpath(each.folder) not in bases):
        try:
            overlay = Overlay(file, load, intake)
            # A patch that is named by itself, as by a commit hook, still means nothing without its base.
            if file.source not in given and (file.source in intake.in_repository or given.isdisjoint(overlay.patches)):
                continue
            has_stack = any(mentions_stack(each.text) for each in overlay.objects)
            if has_stack:
                trees.read(overlay.objects, file, intake)
        except InputError as error:
            intake.skip(file.source, str(error))
            continue
        built |= overlay.used
        if has_stack:
            intake.overlays[file.scope] = overlay.used
            intake.abridged.update([] if overlay.complete else [file.scope])
            intake.snapshot.findings += filter(None, map(_unapplied, overlay.unmatched))
            if overlay.why_partial:
                intake.skip(file.source, f"{overlay.why_partial}, so the rest is read as partial")
    return built


def _unapplied(unmatched: Unmatched) -> Finding | None:
    """None for a patch that has nothing to do with the stack."""
    patch, name = unmatched.patch, unmatched.name
    fitting = [each for each in unmatched.of_its_kind if patch["kind"].text in ("", each["kind"].text)]
    of_stack = [each.at("metadata.name").text for each in fitting if mentions_stack(each.text)]
    meant = get_close_matches(name.text, of_stack, 1, 0 if mentions_stack(patch.text) else 0.75)
    if not meant:
        return None
    outcome = "drops it without a word" if unmatched.has_target else "refuses to build the overlay"
    return Finding(
        id=f"{UNAPPLIED}:{name.source}:{name.text}",
        check=UNAPPLIED,
        severity=Severity.WARNING,
        subject=name.source,
        summary=f"A patch is for {name.text}, but no object of its kind has that name, so Kustomize {outcome}.",
        fix=f"Name the object that it is for, such as {meant[0]}, or remove the patch.",
        certainty=Certainty.PREDICTED,
        evidence=[name.origin.shows(f"name: {name.text}")],
        workload=name.source,
    )
