"""What `nvidia-smi`, `free`, `df`, `ulimit` and /proc/meminfo say of a machine."""

import re

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Amount, Basis, Filesystem, Gpu, GpuProcess, Machine, Role, Setting
from kvdoctor.model.units import GIB, KIB, MIB, parse_binary_size

_SIGN = re.compile(r"^[ \t]*(?:Mem:|MemTotal:|Filesystem |max locked memory|Max locked memory)|MiB", re.MULTILINE)
_GPU = re.compile(r"\| +(\d{1,3}) +(\S.*?) +(?:On|Off|WDDM|TCC) +\| +[0-9A-Fa-f]+:")
_GPU_MEMORY = re.compile(r"\| +(\d{1,9})MiB +/ +(\d{1,9})MiB +\|")
_GPU_PROCESS = re.compile(r"\| +(\d{1,3}) +(?:(\S+) +(\S+) +)?(\d{1,9}) +[CGM+]+ +(\S.*?) +(?:(\d{1,9})MiB|N/A) +\|")
_MIG_DEVICE = re.compile(r"\| +(\d{1,3}) +(\d+) +(\d+) +(\d{1,3}) +\| +(\d{1,9})MiB +/ +(\d{1,9})MiB +\|")
_FILESYSTEM = re.compile(r"(\d[\d.,]*\w?) +\d[\d.,]*\w? +(\d[\d.,]*\w?) +\d+% +(/.*)")
_LOCKED = re.compile(r"max locked memory +(?:\(kbytes, -l\) +(\d{1,20})|(\d{1,20}) +\S+ +bytes)", re.IGNORECASE)
_FREE_UNITS = {"b": 1, "k": KIB, "m": MIB, "g": GIB}
_LONGEST_ROW = 300


def read(document: Document, intake: Intake) -> bool:
    if not _SIGN.search(document.text) and not document.command.startswith("ulimit"):
        return False
    rows = [Setting("", line.strip(), origin) for origin, line in document.lines() if len(line) < _LONGEST_ROW]
    machine = Machine(gpus=_gpus(rows) or _queried_gpus(rows))
    _read_filesystems(rows, machine)
    for row in rows:
        _read_memory(row, document.command, machine)
    if machine == Machine():
        return False
    host = document.component(Role.HOST, Basis.SIGNALS)
    host.machine = machine
    intake.add(host)
    return True


def _gpus(rows: list[Setting]) -> list[Gpu]:
    gpus: dict[int, Gpu] = {}
    mig_devices: dict[tuple[str, ...], Gpu] = {}
    latest: Gpu | None = None
    for row in rows:
        if named := _GPU.match(row.value):
            latest = gpus[int(named[1])] = Gpu(int(named[1]), row.origin, named[2])
        elif (part := _MIG_DEVICE.match(row.value)) and (whole := gpus.get(int(part[1]))):
            # An engine can use only the memory of its own MIG device.
            whole.total = whole.used = latest = None
            device = Gpu(whole.index, row.origin, f"{whole.name} MIG", mig=int(part[4]))
            device.used, device.total = int(part[5]) * MIB, int(part[6]) * MIB
            mig_devices[part.group(1, 2, 3)] = device
        elif (memory := _GPU_MEMORY.search(row.value)) and latest and latest.total is None:
            latest.used, latest.total, latest.origin = int(memory[1]) * MIB, int(memory[2]) * MIB, row.origin
        elif (process := _GPU_PROCESS.match(row.value)) and int(process[1]) in gpus:
            used = int(process[6]) * MIB if process[6] else None
            holder = mig_devices.get(process.group(1, 2, 3)) or gpus[int(process[1])]
            holder.processes.append(GpuProcess(int(process[4]), process[5], used))
    return [*gpus.values(), *mig_devices.values()]


def _queried_gpus(rows: list[Setting]) -> list[Gpu]:
    """The output of `nvidia-smi --query-gpu ... --format=csv`."""
    gpus: list[Gpu] = []
    headings: list[str] = []
    for row in rows:
        cells = [cell.strip() for cell in row.value.split(",")]
        if "memory.total [MiB]" in cells:
            headings, gpus = [cell.removesuffix(" [MiB]") for cell in cells], []
        elif len(cells) == len(headings):
            named = dict(zip(headings, cells, strict=True))
            total, used, reserved = (
                parse_binary_size(named.get(f"memory.{part}", "").removesuffix(" MiB") + "M")
                for part in ("total", "used", "reserved")
            )
            index = named.get("index", "")
            if total and named.get("mig.mode.current") != "Enabled":
                total -= reserved or 0
                number = int(index) if index.isdecimal() else len(gpus)
                gpus.append(Gpu(number, row.origin, named.get("name", ""), named.get("uuid", ""), total, used))
    return gpus


def _read_filesystems(rows: list[Setting], machine: Machine) -> None:
    has_inodes = False
    block: int | None = None
    for row in rows:
        if row.value.startswith("Filesystem "):
            stated = re.search(r"(\w+)-blocks", row.value)
            has_inodes = "Inodes" in row.value
            block = parse_binary_size(stated[1]) if stated else 1
        elif block and (match := _FILESYSTEM.search(f" {row.value}")):
            total, available = (parse_binary_size(size.replace(",", ".")) for size in match.group(1, 2))
            if total and available is not None and has_inodes:
                machine.free_inodes[match[3]] = available
            elif total and available is not None:
                machine.filesystems.append(Filesystem(match[3], row.origin, total * block, available * block))


def _read_memory(row: Setting, command: str, machine: Machine) -> None:
    def reading(name: str, text: str, unit: int) -> Amount | None:
        size = parse_binary_size(text.replace(",", "."))
        return None if size is None else Amount(size * unit, Setting(name, text, row.origin))

    label, *cells = row.value.split() or [""]
    if label == "Mem:" and len(cells) >= 3 and (unit := _free_unit(cells[0], command)):
        machine.memory_total = reading("total", cells[0], unit)
        machine.memory_available = reading("available", cells[5], unit) if len(cells) == 6 else None
    elif label == "MemTotal:":
        machine.memory_total = reading("MemTotal", " ".join(cells), 1)
    elif label == "MemAvailable:":
        machine.memory_available = reading("MemAvailable", " ".join(cells), 1)
    elif locked := _LOCKED.match(row.value):
        machine.locked_memory_limit = reading("max locked memory", locked[1] or locked[2], KIB if locked[1] else 1)
    elif re.fullmatch(r"ulimit +-[HS]?l", command.strip()) and label.isdecimal():
        machine.locked_memory_limit = reading("ulimit -l", label, KIB)


def _free_unit(total: str, command: str) -> int | None:
    """Without the command, the one unit in which the total is between 8 GiB and 8 TiB."""
    if not total.isdecimal():
        return 1
    if option := re.search(r"\bfree\b.* -(?:-|[tw]*)([bkmg])", command):
        return _FREE_UNITS[option[1]]
    return next((unit for unit in _FREE_UNITS.values() if 8 * GIB <= float(total) * unit < 8192 * GIB), None)
