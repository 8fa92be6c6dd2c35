"""What can be known of exporters/deploy without Helm or a container engine."""

import re
import tomllib

import yaml

from kvdoctor import __version__
from kvdoctor.inputs.kubernetes.objects import CUSTOM_RESOURCES
from kvdoctor.live.kube.resources import BUILT_IN, PROJECTS
from tests.support import ROOT

DEPLOY = ROOT / "exporters/deploy"


def test_the_chart_grants_every_kind_that_is_read():
    granted = set(re.findall(r"[\w.-]+", (DEPLOY / "chart/templates/rbac.yaml").read_text()))

    assert {
        *PROJECTS,
        *(each.plural for each in BUILT_IN),
        *(f"{kind.lower()}s" for kind in CUSTOM_RESOURCES),
    } <= granted


def test_the_chart_runs_this_version():
    assert yaml.safe_load((DEPLOY / "chart/Chart.yaml").read_text())["appVersion"] == __version__


def test_the_image_is_built_from_every_package_of_the_wheel():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"][
        "packages"
    ]

    for package in packages:
        assert f"COPY {package} /source/{package}\n" in (DEPLOY / "Dockerfile").read_text()
        assert f"!{package}\n" in (DEPLOY / "Dockerfile.dockerignore").read_text()
