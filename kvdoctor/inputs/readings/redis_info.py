"""The reply to INFO from Redis or Valkey."""

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Component, Role
from kvdoctor.products.redis.info import INFO_LINE, fill_from_info


def read(document: Document, intake: Intake) -> bool:
    if not INFO_LINE.search(document.text):
        return False
    intake.add(read_info(document))
    return True


def read_info(document: Document, time: float | None = None) -> Component:
    component = document.component(Role.STORE, Basis.SIGNALS)
    fill_from_info(component, document.lines(), time)
    return component
