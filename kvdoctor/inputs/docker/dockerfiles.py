"""A Dockerfile that no Compose file or script among the inputs builds."""

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.dockerfile import build_image
from kvdoctor.inputs.launch.processes import launch_container
from kvdoctor.model import Basis, Container, Role
from kvdoctor.products.images import image_versions


def read(document: Document, intake: Intake) -> bool:
    folder = Folder(document, intake)
    image = build_image(document.file, intake.assumptions.variables, folder)
    # How the container is run is not known, so it is judged as a bare process that may be given more variables.
    template = replace(
        document.launch_template(),
        env=image.env,
        env_complete=False,
        installs=image.installs,
        versions=(image_versions(image.base) if image.base else {}) | image.versions,
        container=Container(image=image.base, mounts=image.copies),
    )
    components = []
    if image.entrypoint or image.command:
        components = launch_container(template, image.entrypoint or [], image.command, folder)
    components = [each for each in components if each.flags]
    if not components and (template.versions or template.installs):
        components = [replace(template, role=Role.UNKNOWN, basis=Basis.CONTEXT, network="")]
    intake.offer(document, components)
    return bool(components)
