"""Finding the Kustomize overlays among the inputs. Each is a deployment, and its parts are judged only as built."""

import os
from collections.abc import Callable
from pathlib import PurePath

from kvdoctor.errors import InputError
from kvdoctor.inputs import trees
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes.kustomize import FILE_NAMES, Overlay, parts_of
from kvdoctor.inputs.signs import mentions_stack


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
            if overlay.why_partial:
                intake.skip(file.source, f"{overlay.why_partial}, so the rest is read as partial")
    return built
