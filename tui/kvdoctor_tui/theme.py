"""The two themes. Content is drawn in ANSI colour names, and each theme says what those look like."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

BAD = "red"
GOOD = "green"
WARN = "yellow"
ACCENT = "blue"
UNSURE = "magenta"
PLACE = "cyan"
MUTED = "bright_black"
FAINT = "black"

DARK = Theme(
    name="kvdoctor-dark",
    dark=True,
    background="#14171c",
    surface="#1b1f26",
    panel="#232934",
    foreground="#d5dae2",
    primary="#78a9f0",
    secondary="#6cc0cf",
    accent="#c39be8",
    error="#f47a7f",
    warning="#e5b567",
    success="#86c58f",
    variables={"rule": "#3a4250", "muted": "#8b95a5", "cursor": "#283449"},
)
LIGHT = Theme(
    name="kvdoctor-light",
    dark=False,
    background="#fbfbf9",
    surface="#f3f3f0",
    panel="#e8e9e7",
    foreground="#24292f",
    primary="#1f5fbf",
    secondary="#0f6f80",
    accent="#7d43b8",
    error="#c0262d",
    warning="#935f00",
    success="#22753a",
    variables={"rule": "#c6cad0", "muted": "#626a75", "cursor": "#dde7f7"},
)


def ansi_colours(theme: Theme) -> TerminalTheme:
    def rgb(colour: str | None) -> tuple[int, int, int]:
        return Color.parse(colour or "").rgb

    hues = [theme.error, theme.success, theme.warning, theme.primary, theme.accent, theme.secondary, theme.foreground]
    normal = [rgb(colour) for colour in (theme.variables["rule"], *hues)]
    bright = [rgb(colour) for colour in (theme.variables["muted"], *hues)]
    return TerminalTheme(rgb(theme.background), rgb(theme.foreground), normal, bright)
