"""Errors of the operating system and of the wire, whose meaning depends on where they occur."""

import re
from collections.abc import Iterator

from kvdoctor.analysis.budget import lies_under
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.unknown_errors import settings_named_in
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import UNEXPLAINED, Certainty, Component, Effect, LogEvent, Role, Severity
from kvdoctor.model.signals import FLOOD
from kvdoctor.model.units import format_bytes

_NOT_ASSIGNABLE = re.compile(r"(?i)cannot assign requested address|EADDRNOTAVAIL")
_BINDING = re.compile(r"(?i)\bbind|listen|\(addr='|create_server")
_SOCKET_FAULT = re.compile(r"(?i)(?:tcp|socket|send|recv|(?:write|read)_?body).*(?:Bad address|EFAULT)")
_UNDECODABLE = re.compile(
    r"(?:msgspec|msgpack)[\w.]*\.\w*(?:Error|ExtraData)|Expected `[^`]+`(?: of [^,]+)?, got|UnpicklingError"
    r"|(?i:expected \D{0,6}\d+ (?:frames|parts|payloads)"
    r"|MessagePack data is malformed|(?:unknown|invalid) \w* ?message)"
)
_BETWEEN_PROCESSES = re.compile(
    r"(?i)controller|multiprocess|\bmq\b|rpc|nixl|lookup_client|p2p|pd_backend|events|disagg"
)
_FREE_SHARE = 0.05


def _unknown(component: Component, pattern: re.Pattern[str]) -> Iterator[LogEvent]:
    events = component.logged(UNEXPLAINED, FLOOD, "native-error")
    return (event for event in events if pattern.search(_whole(event)) and not event.fields.get("client"))


def _whole(event: LogEvent) -> str:
    return f"{event.text} {event.fields.get('message', '')}"


@check(
    "system-limit-reached",
    title="A process ran out of disk space, directory entries, ports or file descriptors",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log. The output of `df` tells a full disk from a full directory.",
    why="Cache files fill disks, and connections use up descriptors and ports. Writes and connections then fail.",
    remedy="Free or enlarge the resource, and bound what uses it.",
    effects=(Effect.CRASH, Effect.STORE_WRITES_FAIL, Effect.TRANSFERS_FAIL),
    caused_by=("volume-full",),
    explains=("unexplained-error", "log-flooded"),
)
def system_limit_reached(component: Component, scene: Scene) -> Verdicts:
    for event in component.logged("disk-full"):
        yield from _no_space_with_room_left(event, component, scene)
    for event in _unknown(component, _NOT_ASSIGNABLE):
        # An IPv6 loopback address fails alike where IPv6 is off, and at the first attempt.
        if not _is_bind(event) and "::1" not in event.text:
            yield Problem(
                summary=(
                    'Outgoing connections fail with "Cannot assign requested address": the local ephemeral ports are '
                    "used up, as happens when each transfer opens a new connection and the closed ones wait in "
                    "TIME_WAIT."
                ),
                fix=(
                    "Confirm it with `ss -s`. Make the client reuse its connections (its connection pool, or RDMA). "
                    "Until then set net.ipv4.tcp_tw_reuse=1 and widen net.ipv4.ip_local_port_range."
                ),
                certainty=Certainty.OBSERVED,
                evidence=[event.evidence],
                key="ports",
            )
            return


def _no_space_with_room_left(event: LogEvent, component: Component, scene: Scene) -> Iterator[Problem]:
    named = re.search(r"""['"\s](/[^'"\s]+)""", event.text.partition("No space left")[2])
    if not named or not (machine := scene.machine(component)):
        return
    holding = [each for each in machine.filesystems if lies_under(named[1], each.mount)]
    volume = max(holding, key=lambda each: len(each.mount), default=None)
    if not volume or volume.available < _FREE_SHARE * volume.total:
        return
    folder = named[1].rpartition("/")[0]
    free_inodes = machine.free_inodes.get(volume.mount)
    if free_inodes == 0:
        reason = "it has no free inodes: the cache keeps too many small files."
        fix = "Delete old cache files, use larger pages or chunks, or make the file system with more inodes."
    else:
        inodes = "" if free_inodes else ", unless `df -i` shows that its inodes are used up"
        reason = (
            f"the likely limit is the number of files in the one directory {folder}: ext4's directory index fills at "
            f"several million names{inodes}."
        )
        fix = (
            f"Delete old files from {folder}, use larger pages or chunks, and turn on large_dir (tune2fs -O "
            'large_dir) or use XFS. `dmesg` confirms it with "Directory index full".'
        )
    yield Problem(
        summary=(
            f'Writes fail with "No space left on device" while {volume.mount} has {format_bytes(volume.available)} '
            f"free, so {reason}"
        ),
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[volume.origin.shows(f"{volume.mount}: {format_bytes(volume.available)} free")],
    )


def _is_bind(event: LogEvent) -> bool:
    return bool(_BINDING.search(f"{_whole(event)} {event.fields.get('place', '')}"))


@check(
    "bind-address-not-local",
    title="A process is told to listen on an address that its machine does not have",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="A log.",
    why="A Service's address, a peer's or the node's own is not an address of the pod or container that binds it.",
    remedy="Listen on 0.0.0.0 or on the process's own address.",
    effects=(Effect.CACHE_START_FAILS, Effect.TRANSFERS_FAIL, Effect.HANG),
    explains=("unexplained-error", "log-flooded"),
)
def bind_address_not_local(component: Component, scene: Scene) -> Verdicts:
    for event in filter(_is_bind, _unknown(component, _NOT_ASSIGNABLE)):
        setting = next(settings_named_in(_whole(event), component), None)
        address = f"{setting.value}, from {setting.title}," if setting else "the address that it was given"
        yield Problem(
            summary=f"The process cannot bind a socket: {address} belongs to no interface of its host or container.",
            fix=f"Set {setting.title if setting else 'the bind address'} to this process's own address, such as its "
            "pod's IP, or to 0.0.0.0 where peers are not told it.",
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence, *evidence_for(setting)],
        )
        return


@check(
    "socket-given-gpu-memory",
    title="A TCP transport is handed GPU memory",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The sender's log.",
    why="A transfer library that finds no RDMA adapter falls back to TCP, and a socket cannot read a GPU address.",
    remedy="Give the container its RDMA devices, or use a build of the library whose TCP transport copies to the host.",
    effects=(Effect.TRANSFERS_FAIL, Effect.STORE_WRITES_FAIL, Effect.CRASH),
    explains=("unexplained-error", "log-flooded"),
)
def socket_given_gpu_memory(component: Component, scene: Scene) -> Verdicts:
    for event in _unknown(component, _SOCKET_FAULT):
        device = component.flag("disaggregation-ib-device")
        fallback = f" {device.title} names {device.value}, so it has fallen back from RDMA." if device else ""
        yield Problem(
            summary=(
                'A TCP socket refuses the KV buffer with "Bad address" (EFAULT): the buffer is GPU memory, which the '
                f"kernel cannot read.{fallback}"
            ),
            fix=(
                "Make the RDMA adapters visible (`ibv_devices` must list them in the container), or upgrade the "
                "transfer library to a CUDA build whose TCP transport copies through host memory."
            ),
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence, *evidence_for(device)],
        )
        return


@check(
    "peer-messages-undecodable",
    title="A process cannot decode what its peers send",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="The receiver's log.",
    why="The messages between engines, controllers and cache servers change between releases, and carry no version.",
    remedy="Run the same release on both sides.",
    effects=(Effect.CRASH, Effect.TRANSFERS_FAIL, Effect.NO_KV_EVENTS, Effect.MP_SERVER_UNUSABLE),
    caused_by=("router-disagrees", "version-incompatible", "link-protocol-mismatch", "prefill-decode-mismatch"),
    explains=("unexplained-error", "log-flooded", "controller-unreachable"),
)
def peer_messages_undecodable(component: Component, scene: Scene) -> Verdicts:
    def place(event: LogEvent) -> str:
        return " ".join((event.text, *(event.traceback.modules if event.traceback else ())))

    events = [event for event in _unknown(component, _UNDECODABLE) if _BETWEEN_PROCESSES.search(place(event))]
    if not events:
        return
    if "controller" in place(events[0]).lower() and component.role is not Role.MP_SERVER:
        sides = "The LMCache controller and the engines' workers"
    else:
        sides = "The MP server and its engines" if component.role is Role.MP_SERVER else "This process and its peer"
    yield Problem(
        summary=(
            f"{sides} lay out their messages differently, so each is dropped as undecodable. They most likely run "
            "different releases, or something else is sending to that port."
        ),
        fix="Install the same version on both sides, and check that no two addresses or ports are swapped.",
        certainty=Certainty.OBSERVED,
        evidence=[event.evidence for event in events],
    )
