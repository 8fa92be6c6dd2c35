"""Finding the files below the paths that were given."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from kvdoctor.model import Gap, limits
from kvdoctor.model.units import listing

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

STANDARD_INPUT = "-"
_TOOL_FOLDER = re.compile(
    r"node_modules|__pycache__|site-packages|\.(?:git|hg|svn|terraform|tox|nox|next|cache|ipynb_checkpoints|\w+_cache)"
)
_TEST_DATA = ("testdata", "fixtures", "__fixtures__", "__snapshots__")
_REPOSITORY_MARKS = (".git", ".hg", ".gitignore", ".github")
_LARGEST_LOOSE_FOLDER = 200

_Rules = tuple[tuple[str, "GitIgnoreSpec"], ...]
"""Each .gitignore above a folder, innermost first, with the folder that it lies in."""


class Found(Struct, frozen=True):
    path: str
    in_repository: bool = False
    """Whether it is one of a project's many files, most of which have nothing to do with serving."""


def walk(paths: Sequence[str], excluded: Sequence[str], gaps: list[Gap]) -> Iterator[Found]:
    """Each file once, with numbered ones in order. What is left out is added to `gaps`."""
    seen: set[str] = set()
    exclusions = _patterns(excluded) if excluded else None
    for given in paths:
        if given != STANDARD_INPUT and os.path.isdir(given):  # noqa: PTH112
            found = _Folder(given, exclusions, gaps).files()
        else:
            found = [] if exclusions and exclusions.match_file(given) else [Found(given)]
        for each in found:
            if len(seen) == limits.FILES:
                gaps.append(Gap(given, f"only the first {limits.FILES:,} files were read"))
                return
            if (real := os.path.realpath(each.path)) not in seen:
                seen.add(real)
                yield each


def _patterns(lines: Sequence[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False  # Git passes over such a line too.
        return True

    return GitIgnoreSpec.from_lines(filter(is_valid, lines))


class _Folder:
    def __init__(self, root: str, exclusions: "GitIgnoreSpec | None", gaps: list[Gap]) -> None:
        self._root = root
        self._exclusions = exclusions
        self._gaps = gaps
        self._ignored: list[str] = []
        self._test_data: list[str] = []

    def files(self) -> list[Found]:
        paths: list[str] = []
        rules: dict[str, _Rules] = {}
        for parent, folders, names in os.walk(self._root, onerror=self._unlisted):
            folder = "" if parent == self._root else os.path.relpath(parent, self._root) + "/"
            above = rules.pop(folder, ())
            if ".gitignore" in names and (text := _text_of(Path(parent, ".gitignore"))):
                above = ((folder, _patterns(text.splitlines())), *above)
            folders[:] = [name for name in sorted(folders) if self._enters(f"{folder}{name}/", name, above)]
            rules |= {f"{folder}{name}/": above for name in folders}
            for name in sorted(names, key=_natural_order):
                path = Path(parent, name)
                # A variable file is usually ignored for its secrets, and still part of the deployment.
                wanted = self._keeps(folder + name, () if name.endswith(".env") else above)
                # Opening a pipe or a device that merely lies in the folder could block for ever.
                if wanted and (path.is_file() or not path.exists()):
                    paths.append(str(path))
            if len(paths) > limits.FILES:
                break
        for left_out, why in ((self._ignored, "left out by .gitignore"), (self._test_data, "test data")):
            if left_out:
                self._gaps.append(Gap(listing(left_out), f"{why}; name it to have it read"))
        if not paths:
            self._gaps.append(Gap(self._root, "the folder holds no files to read"))
        is_marked = any(Path(self._root, mark).exists() for mark in _REPOSITORY_MARKS)
        is_repository = is_marked or len(paths) > _LARGEST_LOOSE_FOLDER
        return [Found(path, is_repository) for path in paths]

    def _enters(self, relative: str, name: str, rules: _Rules) -> bool:
        path = Path(self._root, relative)
        if _TOOL_FOLDER.fullmatch(name) or os.path.exists(path / "pyvenv.cfg"):  # noqa: PTH110
            return False
        kept = self._keeps(relative, rules)
        if kept and name in _TEST_DATA:
            self._test_data.append(str(path))
            return False
        return kept

    def _keeps(self, relative: str, rules: _Rules) -> bool:
        if self._exclusions and any(map(self._exclusions.match_file, (relative, f"{Path(self._root)}/{relative}"))):
            return False
        verdicts = (spec.check_file(relative.removeprefix(folder)).include for folder, spec in rules)
        if ignored := next((verdict for verdict in verdicts if verdict is not None), False):
            self._ignored.append(str(Path(self._root, relative)))
        return not ignored

    def _unlisted(self, error: OSError) -> None:
        self._gaps.append(Gap(str(error.filename), f"cannot be listed: {error.strerror}"))


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
