"""The JSON that servers answer with, saved or live."""

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Component, Role
from kvdoctor.products.lmcache.replies import read_reported_config
from kvdoctor.products.registry import all_products
from kvdoctor.syntax.tree import Node


def read(tree: Node, document: Document, intake: Intake) -> bool:
    component = read_reply(tree, document)
    if component:
        intake.add(component)
    return component is not None


def read_reply(tree: Node, document: Document, time: float | None = None) -> Component | None:
    if not isinstance(tree.value, dict):
        return None
    component = document.component(Role.UNKNOWN, Basis.SIGNALS)
    if any(product.read_reply and product.read_reply(tree, component, time) for product in all_products()):
        return component
    return component if document.text.lstrip().startswith("{") and read_reported_config(tree, component) else None
