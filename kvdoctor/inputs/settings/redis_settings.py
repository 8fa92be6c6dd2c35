"""A redis.conf that no command among the inputs names, and the reply to CONFIG GET."""

import re

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Role, Setting
from kvdoctor.products.redis.conf import read_directives

_REPLY = re.compile(r'^(?: *\d+\) )?"?(maxmemory(?:-policy)?)"?\n(?: *\d+\) )?"?([\w-]+)"?$', re.MULTILINE)


def read_file(document: Document, intake: Intake) -> bool:
    flags, complete = read_directives(document.file)
    program = "valkey" if "valkey" in document.filename else "redis"
    store = replace(document.launch_template(), role=Role.STORE, program=program, flags=flags)
    # A few pasted lines are not the whole file.
    store.flags_complete = complete and document.filename.endswith(".conf")
    intake.offer(document, [store])
    return True


def read_reply(document: Document, intake: Intake) -> bool:
    flags = {
        match[1]: Setting(match[1], match[2], document.origin(match.start(2)))
        for match in {each[1]: each for each in _REPLY.finditer(document.text)}.values()
    }
    if flags:
        intake.add(replace(document.component(Role.STORE, Basis.SIGNALS, "redis"), reported_flags=flags))
    return bool(flags)
