"""What `kvdoctor config` prints: each component's settings, then its memory budget."""

import json
from collections.abc import Iterator

import msgspec
from click import style
from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.budget import Medium, tiers
from kvdoctor.analysis.capacity import tier_tokens
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.settings_table import Row, settings_table
from kvdoctor.model import Component, Gap, Role, Snapshot
from kvdoctor.model.units import format_bytes
from kvdoctor.output.terminal import width, wrapped
from kvdoctor.redaction import Redactor, listed

SCHEMA = 1


class TierLine(Struct, frozen=True):
    setting: str
    medium: str
    bytes_each: float
    ranks: int
    bytes: float
    arithmetic: str
    tokens: int | None = None
    """Where the model is known."""


class Configuration(Struct, frozen=True):
    subject: str
    role: str
    scenario: str
    versions: dict[str, str]
    settings: list[Row]
    tiers: list[TierLine]
    memory_bytes: int | None
    memory_is: str
    """What `memory_bytes` is: the limit, the request or the machine's memory."""


def configurations(scene: Scene) -> list[Configuration]:
    """Redacted."""
    found = [_configuration(each, scene) for each in scene.snapshot.components if each.role is not Role.HOST]
    return Redactor(scene.snapshot).redact([each for each in found if each.settings or each.tiers])


def listed_settings(component: Component, scene: Scene) -> list[Row]:
    """Every setting, with only the values that are plainly harmless."""
    return [_listed(row) for row in settings_table(component, scene)]


def _listed(row: Row) -> Row:
    winner = row.winner and listed(row.winner)
    return replace(
        row,
        value=winner.value if winner and winner != row.winner and row.value is not None else row.value,
        winner=winner,
        overridden=[replace(each, setting=listed(each.setting)) for each in row.overridden],
    )


def _configuration(component: Component, scene: Scene) -> Configuration:
    container, machine = component.container, scene.machine(component)
    rooms = (
        ("limit", container.memory_limit),
        ("request", container.memory_request),
        ("machine", machine.memory_total if machine else None),
    )
    kind, size = next(((kind, amount.size) for kind, amount in rooms if amount), ("", None))
    return Configuration(
        subject=component.name,
        role=component.role,
        scenario=component.scenario,
        versions={
            name: each.value
            for name in ("vllm", "lmcache", component.program, "chart")
            if (each := component.versions.get(name))
        },
        settings=listed_settings(component, scene),
        tiers=[
            TierLine(t.title, t.medium, t.each, t.ranks.number, t.total, t.arithmetic, tier_tokens(t, component, scene))
            for t in tiers(component, scene)
        ],
        memory_bytes=size,
        memory_is=kind,
    )


def as_json(found: list[Configuration], gaps: list[Gap]) -> str:
    return json.dumps(msgspec.to_builtins({"schema": SCHEMA, "components": found, "not_checked": gaps}), indent=2)


def as_text(found: list[Configuration], gaps: list[Gap]) -> str:
    blocks = ["\n".join(_component(each)) for each in found]
    if gaps:
        lines = (line for gap in gaps for line in wrapped(f"{gap.what}: {gap.why}", "  - "))
        blocks.append("\n".join([style("Not read", bold=True), *lines]))
    return "\n\n".join(blocks)


def _component(found: Configuration) -> Iterator[str]:
    facts = [found.role, *(f"{name} {version}" for name, version in found.versions.items())]
    facts += [f"when {found.scenario}"] if found.scenario else []
    yield from (style(line, bold=True) for line in wrapped(f"{found.subject} ({', '.join(facts)})", "", "  "))
    folder = _common_folder(found.settings)
    if folder:
        yield from (style(line, dim=True) for line in wrapped(f"files in {folder}", "  "))
    for row in found.settings:
        yield from _row(row, folder)
    for tier in found.tiers:
        holds = f", which holds about {tier.tokens:,} tokens" if tier.tokens else ""
        yield from wrapped(f"{tier.medium}: {tier.setting} takes {tier.arithmetic}{holds}", "  budget, ")
    used = sum(tier.bytes for tier in found.tiers if tier.medium in (Medium.MEMORY, Medium.SHARED_MEMORY))
    if used and found.memory_bytes:
        yield _bar(used, found.memory_bytes, found.memory_is)


def _common_folder(rows: list[Row]) -> str:
    """Said once, so that a setting and its place fit on one line."""
    settings = [*(row.winner for row in rows), *(loser.setting for row in rows for loser in row.overridden)]
    folders = {each.origin.source.rpartition("/")[0] if each.origin.line else "" for each in settings if each}
    return f"{folder}/" if len(folders) == 1 and (folder := folders.pop()) else ""


def _row(row: Row, folder: str) -> Iterator[str]:
    source = f"{row.layer}, {str(row.winner.origin).removeprefix(folder)}" if row.winner else row.layer
    said = f"  {row.name} = {row.value}" if row.value is not None else f"  {row.name}"
    aside = f"({source}{f': {row.note}' if row.note else ''})"
    if len(said) + len(aside) + 2 <= width():
        yield f"{said}  {style(aside, dim=True)}"
    else:
        yield from wrapped(said.strip(), "  ", "      ")
        yield from (style(line, dim=True) for line in wrapped(aside, "      "))
    for loser in row.overridden:
        place = str(loser.setting.origin).removeprefix(folder)
        text = f"{loser.setting.title}={loser.setting.value} ({loser.layer}, {place})"
        yield from (style(line, fg="yellow") for line in wrapped(text, "      not in effect: ", "        "))


def _bar(used: float, room: int, kind: str) -> str:
    """`#` is used and `.` is free; `!` is what does not fit."""
    caption = f" {format_bytes(used)} of {format_bytes(room)} ({kind}), {used / room:.0%}"
    cells = max(10, min(40, width() - len(caption) - 4))
    inside, filled = (round(cells * size / max(used, room)) for size in (room, min(used, room)))
    cells_drawn = style("#" * filled, fg="green") + "." * (inside - filled) + style("!" * (cells - inside), fg="red")
    return f"  [{cells_drawn}]{caption}"


def unread(snapshot: Snapshot) -> list[Gap]:
    """Redacted."""
    contacts = ((each.name, each.contact) for each in snapshot.components)
    unreached = [Gap(name, contact.detail) for name, contact in contacts if contact and contact.detail]
    return Redactor(snapshot).redact([*snapshot.gaps, *unreached])
