"""A Python program that no script among the inputs runs."""

from msgspec.structs import replace

from kvdoctor.model import Basis, Role
from kvdoctor.readers.env_files import is_stack_variable
from kvdoctor.readers.intake import Document, Intake


def read(document: Document, intake: Intake) -> bool:
    if "(" not in document.text and "os.environ" not in document.text:
        return False
    from kvdoctor.launch.python_scripts import PythonScript

    script = PythonScript(document.file)
    components = script.engines(replace(document.launch_template(), env_complete=False))
    # Pasted lines describe the engine beside them. Another program in a folder need not.
    if not components and not document.filename.endswith(".py"):
        variables = script.variables()
        if any(is_stack_variable(setting.name) for setting in variables):
            components = [replace(document.component(Role.UNKNOWN, Basis.CONTEXT), env=variables)]
    intake.offer(document, components)
    return bool(components)
