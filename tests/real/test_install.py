"""Installed outside the checkout, from a wheel and from a git URL."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    finished = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which must therefore be whole."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_installs_no_generic_name(wheel):
    names = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}
    assert names == {"kvdoctor", "kvdoctor_exporters", "kvdoctor_tui"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_works_outside_the_checkout(source, wheel, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    # The namespace reaches no index, so the dependencies are this environment's. Listing its folder runs none of its
    # .pth files, which is what keeps the checkout out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    install = ["-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, *install, wheel if source == "wheel" else f"git+{ROOT.as_uri()}", cwd=tmp_path, env=environment)

    location = run(python, "-c", "import kvdoctor; print(kvdoctor.__file__)", cwd=tmp_path, env=environment)
    assert location.startswith(str(packages))
    assert (
        run(tmp_path / "venv/bin/kvdoctor", "demo", cwd=tmp_path, env=environment).count("CRITICAL: 1 root cause") == 5
    )
