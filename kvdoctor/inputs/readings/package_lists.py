"""Which versions are installed: `pip freeze`, `pip list`, `pip show`, requirements, conda and vLLM's collect_env."""

import re
from collections.abc import Iterator

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.launch.packages import package_name, parse_requirement
from kvdoctor.model import Basis, Component, Origin, Role, Setting

_VERSION = r"v?(\d+\.\d[\w.+!-]*)"
_ROW = re.compile(
    rf"(?:\[(?:pip3?|conda)\] +|[-+*] +)?([A-Za-z][\w.-]*+)(?:\[[\w,-]*\])?(?: *===? *|\s+){_VERSION}"
    r"(?: *[;#\\].*|\s+/\S+|\s{2,}\S+(?:\s+\S+)?)?"
)
_STATED = re.compile(
    rf"(?:[-*] +)?[*`]*(lmcache|vllm|sglang|python|pytorch|torch|nixl)(?: version)?[*`]* *[:=][*`]* *`?{_VERSION}"
    r"`?(?: +\(.*)?",
    re.IGNORECASE,
)
_NAMED_VERSION = rf"(lmcache|vllm|sglang|ai-dynamo|nixl)(?: |==){_VERSION}"
_VERSIONS_COMMENT = re.compile(rf"^# *(?:{_NAMED_VERSION}(?:[ ,+/]|and )*+)++$", re.MULTILINE | re.IGNORECASE)
_SHOWN = re.compile(rf"^Name: (\S+)\nVersion: {_VERSION}", re.MULTILINE)
_RELEVANT = re.compile(r"lmcache|vllm|sglang|nixl|mooncake|aibrix|dynamo|python\b", re.IGNORECASE)
_LONGEST_ROW = 300


def read(document: Document, intake: Intake) -> bool:
    context = installed(document) if _RELEVANT.search(document.text) else None
    if context:
        intake.offer(document, [context])
    return context is not None


def installed(document: Document) -> Component | None:
    """A package that is listed at two versions, as before and after an upgrade, is left out."""
    found: dict[str, dict[str, Setting]] = {}
    for written, version, origin in _mentions(document):
        name = "torch" if written.lower() == "pytorch" else package_name(written)
        found.setdefault(name, {}).setdefault(version.partition("+")[0], Setting(name, version, origin))
    versions = {name: next(iter(each.values())) for name, each in found.items() if len(each) == 1}
    if not any(_RELEVANT.search(name) for name in versions):
        return None
    context = document.component(Role.UNKNOWN, Basis.CONTEXT)
    context.versions = versions
    if target := re.search(r"\bexec\b(?: +-\S+)* +(\S+)", document.command):
        context.hostnames = [target[1]]
    return context


def stated_in_comments(script: Document) -> dict[str, Setting]:
    """From a comment that holds nothing but versions, such as `# vllm 0.9.2, lmcache 0.3.2`."""
    return {
        package_name(name): Setting(package_name(name), version, script.origin(comment.start()))
        for comment in list(_VERSIONS_COMMENT.finditer(script.text))[:10]
        for name, version in re.findall(_NAMED_VERSION, comment[0], re.IGNORECASE)
    }


def _mentions(document: Document) -> Iterator[tuple[str, str, Origin]]:
    for shown in _SHOWN.finditer(document.text):
        yield shown[1], shown[2], document.origin(shown.start(2))
    for origin, line in document.lines():
        text = line.strip()
        if len(text) > _LONGEST_ROW:
            continue
        if match := _STATED.fullmatch(text) or _ROW.fullmatch(text):
            yield match[1], match[2], origin
        elif " @ " in text and (pinned := parse_requirement(text.partition(" @ ")[2].partition("#")[0])) and pinned[1]:
            yield text.partition(" @ ")[0], pinned[1], origin
