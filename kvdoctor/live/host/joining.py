"""One server is one component, also when the user names its address or follows its log."""

import os
import stat

from msgspec.structs import replace

from kvdoctor.inputs.joining.signals import merge
from kvdoctor.live.host.procfs import Proc, file_status
from kvdoctor.live.host.server import Server
from kvdoctor.model import Component, Role, Snapshot
from kvdoctor.products.addresses import parse_address


def join_addresses(running: dict[Server, Component], live: Snapshot) -> None:
    for other in [each for each in live.components if each.contact and not each.process]:
        assert other.contact
        address = parse_address(other.contact.address)
        owner = next((component for server, component in running.items() if server.answers_at(address)), None)
        # The remains of a killed server have the name of the address that now refuses.
        owner = owner or next((each for each in live.components if each.process and each.name == other.name), None)
        if not owner or not (other.answered or owner.name == other.name):
            continue
        live.components.remove(other)
        if not (other.contact.named_by and owner.contact):
            pages = {name: page for name, page in other.pages.items() if name not in owner.pages}
            merge(owner, replace(other, pages=pages, usage=[replace(usage) for usage in other.usage if pages]))
        if owner.name == other.name or not owner.contact:
            owner.contact = other.contact


def join_logs(running: dict[Server, Component], live: Snapshot, proc: Proc, paths: tuple[str, ...]) -> None:
    logs = [each for each in live.components if each.origin.source in paths and not each.process]
    outputs = {component: _output_files(server.found.pid, proc) for server, component in running.items() if logs}
    for log in logs:
        file = file_status(log.origin.source)
        alike = [each for each in outputs if log.role in (each.role, Role.UNKNOWN)]
        writers = [each for each in alike if file and any(os.path.samestat(file, out) for out in outputs[each])]
        # Through a pipe, as under a container runtime or tee, the only server of its kind is taken to be the writer.
        if not writers and len(alike) == 1 and not outputs[alike[0]] and not log.hostnames:
            writers = alike if [each.role for each in logs].count(log.role) == 1 else []
        if len(writers) == 1:
            live.components.remove(log)
            merge(writers[0], log)
            live.sources = [
                replace(state, components=[writers[0].name if name == log.name else name for name in state.components])
                for state in live.sources
            ]


def _output_files(pid: int, proc: Proc) -> list[os.stat_result]:
    outputs = (file_status(proc.path(pid, f"fd/{number}")) for number in (1, 2))
    return [status for status in outputs if status and stat.S_ISREG(status.st_mode)]
