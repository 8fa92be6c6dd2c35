"""What `/version` answers, saved to a file or pasted below its command."""

import re

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Role, Setting

_NUMBER = r"(?P<version>v?\d{1,4}\.\d{1,4}\.\d[\w.+-]{0,60})"
_REPLIES = {
    "vllm": re.compile(rf'\s*+\{{(?P<spaced>\s*+)"version":(?P<padded>\s*+)"{_NUMBER}"\s*+\}}'),
    "lmcache": re.compile(rf'\s*+"{_NUMBER}"'),
}
_ROUTE = re.compile(r"(?<!/api)/(?:lmc_)?version\b")
_COMMIT = re.compile(r"-g[0-9a-f]{7,}$")


def read(document: Document, intake: Intake) -> bool:
    for package, pattern in _REPLIES.items():
        reply = pattern.match(document.text)
        if not reply:
            continue
        # Any project may keep a version.json, so something must show that a server wrote this one.
        as_served = not (reply["spaced"] or reply["padded"]) if package == "vllm" else _COMMIT.search(reply["version"])
        alone = not document.text[reply.end() :].strip()
        if _ROUTE.search(document.command) or (alone and (as_served or package in document.filename.lower())):
            component = document.component(Role.UNKNOWN, Basis.CONTEXT)
            component.versions[package] = Setting(package, reply["version"], document.origin(reply.start("version")))
            intake.add(component)
            return True
    return False
