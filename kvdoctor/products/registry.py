"""Finding the products, and reading their series by meaning."""

import importlib
import os
from functools import cache

import kvdoctor.products
from kvdoctor.model import Component, Role
from kvdoctor.model.metrics import Metrics
from kvdoctor.products.base import Engine, Product, Program, Router
from kvdoctor.products.meanings import Meaning


@cache
def all_products() -> list[Product]:
    """Routers, engines, then stores: each one's page may repeat the series of the next."""
    folders = (entry for root in kvdoctor.products.__path__ for entry in os.scandir(root) if entry.is_dir())
    names = sorted(folder.name for folder in folders if "product.py" in os.listdir(folder))  # noqa: PTH208
    modules = (importlib.import_module(f"kvdoctor.products.{name}.product") for name in names)
    found = dict.fromkeys(value for each in modules for value in vars(each).values() if isinstance(value, Product))
    return sorted(found, key=lambda product: (not isinstance(product, Router), not isinstance(product, Engine)))


@cache
def all_programs() -> dict[tuple[Role, str], Program]:
    return {(program.role, program.name): program for product in all_products() for program in product.programs}


def program_of(component: Component) -> Program | None:
    return all_programs().get((component.role, component.program))


def product_of(component: Component) -> Product | None:
    return _products_by_program().get((component.role, component.program))


@cache
def _products_by_program() -> dict[tuple[Role, str], Product]:
    return {(program.role, program.name): product for product in all_products() for program in product.programs}


def engine_of(component: Component) -> Engine:
    """An engine that does not say what it is, such as one known from LMCache's lines, is taken to be vLLM."""
    from kvdoctor.products.vllm.product import VLLM_ENGINE

    product = product_of(component)
    return product if isinstance(product, Engine) else VLLM_ENGINE


@cache
def series_names(meaning: Meaning) -> tuple[str, ...]:
    return tuple(name for product in all_products() for name in product.series.get(meaning, ()))


class ProductMetrics(Metrics):
    def __init__(self, component: Component) -> None:
        super().__init__(component)
        self._component = component

    def name(self, meaning: Meaning) -> str:
        """The series that has this meaning here, or an empty name, which reads as absent.

        A counter may appear only at its first event, so failing one that is there it is the product's usual one.
        """
        for name in series_names(meaning):
            if self.history(name):
                return name
        product = product_of(self._component)
        return next(iter(product.series.get(meaning, ())), "") if product else ""

    def amount(self, meaning: Meaning, **labels: str) -> float | None:
        return self.value(self.name(meaning), **labels)
