"""Small pieces that many checks put their findings together from."""

import difflib
from collections.abc import Collection

from kvdoctor.model import Certainty, Component, Evidence, Platform, Setting
from kvdoctor.products.catalogue import TITLES


def predicted_if(condition: bool | None) -> Certainty:
    """For a fault that depends on a version or a fact: where that is unknown, the fault is only possible."""
    return Certainty.PREDICTED if condition else Certainty.POSSIBLE


def evidence_for(*settings: Setting | None) -> list[Evidence]:
    return [setting.evidence for setting in settings if setting]


def version_evidence(component: Component, *packages: str) -> list[Evidence]:
    return evidence_for(*(component.versions.get(package) for package in packages))


def release(component: Component, package: str = "lmcache") -> str:
    """`LMCache 0.4.1`, or `LMCache` where the version is unknown."""
    name = TITLES[package]
    version = component.version(package)
    return f"{name} {'.'.join(map(str, version))}" if version else name


def on_kubernetes(component: Component) -> bool:
    return component.platform in (Platform.KUBERNETES, Platform.HELM, Platform.OPERATOR)


def from_helm(component: Component) -> bool:
    return (component.owner or component).platform is Platform.HELM


def did_you_mean(name: str, known: Collection[str], prefix: str) -> str:
    close = difflib.get_close_matches(name, known, 1, 0.75)
    return f"Did you mean {prefix}{close[0]}?" if close else ""
