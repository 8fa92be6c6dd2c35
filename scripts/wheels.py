"""Downloads published wheels with pip and reads their Python sources. Nothing in a wheel is installed or run."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# One fixed target, so that every machine reads the same files.
_TARGET = [
    "--only-binary=:all:",
    "--python-version=3.12",
    *(f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 40)),
    "--platform=manylinux1_x86_64",
    "--platform=manylinux2014_x86_64",
]
_TEXTS = (".py", "/METADATA")


class WheelError(Exception):
    """pip could not list or download a package."""


def published_versions(package: str) -> list[str]:
    """The final and post releases that have a wheel, oldest first."""
    listing = _pip("index", "versions", *_TARGET, package)
    match = re.search(r"^Available versions: (.+)$", listing, re.MULTILINE)
    if not match:
        raise WheelError(f"pip lists no versions of {package}")
    return match[1].split(", ")[::-1]


def download(package: str, version: str) -> Path:
    """The path of the wheel's sources in the user's cache, downloaded on first use. Compiled code is not kept."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache_home / "kvdoctor" / "wheels" / f"{package}-{version}"
    if cached := next(folder.glob("*.whl"), None):
        return cached
    folder.mkdir(parents=True, exist_ok=True)
    # Download beside the cache and rename, so that an interrupted run leaves no partial wheel.
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        _pip("download", "--no-deps", "--no-cache-dir", *_TARGET, "--dest", staging, f"{package}==={version}")
        wheel, sources = next(Path(staging).glob("*.whl")), Path(staging, "sources")
        with zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(sources, "w") as kept:
            for member in whole.infolist():
                # Compiled modules stay as empty files, because they can be imported.
                if member.filename.endswith((*_TEXTS, ".so")):
                    text = whole.read(member) if member.filename.endswith(_TEXTS) else b""
                    kept.writestr(zipfile.ZipInfo(member.filename, member.date_time), text, zipfile.ZIP_DEFLATED, 1)
        return sources.rename(folder / wheel.name)


def python_sources(wheel: Path) -> dict[str, str]:
    """The text of each Python file, by its path in the wheel."""
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist() if name.endswith(".py")}


def _pip(*arguments: str) -> str:
    result = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        raise WheelError(f"pip {arguments[0]} {arguments[-1]} failed: {result.stderr.strip()}")
    return result.stdout
