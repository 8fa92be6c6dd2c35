"""Shell scripts."""

import re

from msgspec.structs import replace

from kvdoctor.launch.flags import Argument
from kvdoctor.launch.programs import PROGRAMS
from kvdoctor.model import Basis, Platform, Role
from kvdoctor.readers.intake import Document, Folder, Intake
from kvdoctor.readers.logs.scanning import looks_like_log

_SHEBANG = re.compile(r"\s*#!.*\b(?:ba|da|z|k)?sh\b")
_LAUNCH = re.compile(
    "|".join(re.escape(command).replace(r"\ ", r"[\s\\]+") for program in PROGRAMS for command in program.commands)
)
_NOT_SHELL = (".py", ".go", ".js", ".ts", ".rs", ".rst", ".html", ".toml", ".ipynb")


def read_with_shebang(document: Document, intake: Intake) -> bool:
    return bool(_SHEBANG.match(document.text)) and _read(document, intake)


def read(document: Document, intake: Intake) -> bool:
    """Commands with no shebang, as they are pasted."""
    if (
        document.filename.endswith(_NOT_SHELL)
        or document.text.startswith("#!")
        or looks_like_log(document.text[:16384])
    ):
        return False
    return bool(_LAUNCH.search(document.text)) and _read(document, intake)


def _read(document: Document, intake: Intake) -> bool:
    from kvdoctor.launch.scripts import launch_script

    template = replace(
        document.component(Role.UNKNOWN, Basis.LAUNCH),
        platform=Platform.PROCESS,
        network=document.source,
        env_complete=True,
    )
    script = Argument(document.text, document.origin())
    components = launch_script(template, script, Folder(document, intake), None, name_by_program=True)
    intake.add(*components)
    return bool(components)
