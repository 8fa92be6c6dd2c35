"""A Python program that no script among the inputs runs."""

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.settings.env_files import is_stack_variable
from kvdoctor.inputs.signs import builds_engine
from kvdoctor.model import Basis, Role


def read(document: Document, intake: Intake) -> bool:
    if document.filename.endswith(".py") and not builds_engine(document.text):
        return False
    from kvdoctor.inputs.launch.python_scripts import PythonScript

    script = PythonScript(document.file)
    components = script.engines(replace(document.launch_template(), env_complete=False))
    # Pasted lines describe the engine beside them. Another program in a folder need not.
    if not components and not document.filename.endswith(".py"):
        variables = script.variables()
        if any(is_stack_variable(setting.name) for setting in variables):
            components = [replace(document.component(Role.UNKNOWN, Basis.CONTEXT), env=variables)]
    intake.offer(document, components)
    return bool(components)
