"""The releases that a user plans to upgrade to."""

import re
from collections.abc import Iterable

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.versions import Version, format_version, parse_version
from kvdoctor.products.catalogue import TITLES, catalogue


def parse_targets(texts: Iterable[str]) -> dict[str, Version]:
    """Raises KvdoctorError."""
    targets = {_target(each) for text in texts for each in text.split(",")}
    if len(dict(targets)) < len(targets):
        raise KvdoctorError("one package is given two versions")
    return dict(sorted(targets, reverse=True))


def _target(text: str) -> tuple[str, Version]:
    package, _, written = (part.strip() for part in re.sub("==|[@:]", "=", text.lower()).partition("="))
    if package not in TITLES or not written:
        raise KvdoctorError(f"{text!r} is not PACKAGE=VERSION, for one of {', '.join(TITLES)}")
    known = catalogue(package)
    version = known.newest if written == "latest" else parse_version(written)
    if not version:
        raise KvdoctorError(f"{written!r} is not a version such as {format_version(known.newest)}, or latest")
    if version > known.newest:
        last = format_version(known.newest)
        raise KvdoctorError(f"{known.name(version)} is newer than {last}, the last that kvdoctor knows")
    if version not in known.releases:
        following = format_version(next(release for release in known.releases if release > version))
        raise KvdoctorError(f"kvdoctor knows no {known.name(version)}; the next that it knows is {following}")
    return package, version
