"""One self-contained page for a ticket. It has no script, and loads nothing."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from kvdoctor.model.units import format_bytes, format_duration, plural
from kvdoctor.output import stories, vitals


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"stories": stories, "vitals": vitals, "plural": plural}
    environment.filters |= {"size": format_bytes, "duration": format_duration, "share": "{:.1%}".format}
    return environment


def page(template: str, **values: object) -> str:
    """Only ASCII, so that the file reads right whatever the terminal's encoding was when it was redirected."""
    text = _templates().get_template(template).render(values)
    return text.encode("ascii", "xmlcharrefreplace").decode()
