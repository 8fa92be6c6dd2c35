"""The resources that a script's `#SBATCH` lines ask for."""

import re

from kvdoctor.inputs.intake import Document
from kvdoctor.model import Amount, Container, Setting
from kvdoctor.model.units import parse_binary_size

_OPTION = re.compile(r"(?<!\S)(--[\w-]+|-[GN])[= ]+([^\s#]+)")


def allocation(document: Document) -> Container:
    """What the job has on each node."""
    if "#SBATCH" not in document.text:
        return Container()
    options = {
        name: Setting(f"#SBATCH {name}", value, origin)
        for origin, line in document.lines()
        if line.startswith("#SBATCH")
        for name, value in _OPTION.findall(line)
    }
    gpus = _gpus(options)
    memory = _memory(options.get("--mem"), 1) or _memory(options.get("--mem-per-gpu"), gpus or 0)
    return Container(memory_limit=memory, gpus=gpus)


def _gpus(options: dict[str, Setting]) -> int | None:
    nodes = options.get("--nodes") or options.get("-N")
    in_all = ("--gpus", "-G") if not nodes or nodes.value == "1" else ()
    for name in ("--gres", "--gpus-per-node", *in_all):
        pattern = r"\bgpu:(?:[\w.-]+:)?(\d{1,4})\b" if name == "--gres" else r"(?:^|:)(\d{1,4})$"
        if name in options and (count := re.search(pattern, options[name].value)):
            return int(count[1])
    return None


def _memory(option: Setting | None, times: int) -> Amount | None:
    """A bare number is in megabytes, and 0 is all of the node."""
    size = parse_binary_size(option.value + "M" * option.value.isdecimal()) if option else None
    return Amount(size * times, option) if option and size and times else None
