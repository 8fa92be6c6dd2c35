"""The keys, in one table from which the bindings, the help and the command palette are made."""

from typing import NamedTuple


class Key(NamedTuple):
    key: str
    action: str
    label: str
    help: str
    changes_things: bool = False


KEYS = (
    Key("f", "fix", "fix", "Show the remedy, apply it and verify it", changes_things=True),
    Key("u", "undo", "undo", "Undo the last remedy", changes_things=True),
    Key("p", "probe", "probe", "Prove the cache with a round trip", changes_things=True),
    Key("o", "log", "log", "Follow the component's log"),
    Key("/", "filter", "filter", "Filter the list"),
    Key("s", "sort", "sort", "Sort by the next column"),
    Key("c", "copy", "copy", "Copy the finding as Markdown"),
    Key("b", "bundle", "bundle", "Save a redacted bundle"),
    Key("r", "read", "read", "Read the sources again now"),
    Key("t", "switch_theme", "theme", "Switch between dark and light"),
    Key("?", "help", "help", "Show the keys"),
    Key("q", "quit", "quit", "Quit"),
)
MOVING = {
    "1-5 ← → h l": "Go to a screen",
    "↑ ↓ j k g G": "Move or scroll",
    "tab": "Go to the next pane",
    "enter, esc": "Open the component, and go back",
    "ctrl+p": "Open the command palette",
}
