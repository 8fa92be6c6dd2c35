"""The parent's side of `probe gpu`: decide whether it is safe, start the worker, and pass on what it finds."""

import os
from contextlib import closing

from msgspec.structs import replace

from kvdoctor.checks.lifecycle.round_trips import GPU_FAILED
from kvdoctor.checks.memory.gpu_health import gpu_link_degraded
from kvdoctor.model.options import HostRoots
from kvdoctor.model.units import format_bytes
from kvdoctor.probes.gpu.cards import Card
from kvdoctor.probes.gpu.child import Aborted, run_worker
from kvdoctor.probes.gpu.explaining import explain_unshared
from kvdoctor.probes.gpu.job import ALLOCATOR_VARIABLES, COPY_TO_HOST, SHARING, START, THROUGH_STORE, Job
from kvdoctor.probes.gpu.room import check_gpu_room, check_host_room, why_no_second_process
from kvdoctor.probes.recorder import Fault, Recorder, Unproven
from kvdoctor.probes.result import Leg, ProbeResult


class Supervisor:
    def __init__(self, recorder: Recorder, roots: HostRoots, allocator: str | None, time_limit: float) -> None:
        self._recorder = recorder
        self._roots = roots
        self._time_limit = time_limit
        self._variables = dict(os.environ)
        if allocator is not None:
            self._variables = {name: value for name, value in os.environ.items() if name not in ALLOCATOR_VARIABLES}
            self._variables |= {ALLOCATOR_VARIABLES[0]: allocator} if allocator else {}

    def run_on_cpu(self, job: Job) -> None:
        with self._recorder.trip():
            self._recorder.begin(f"{job.label} room")
            check_host_room(job.device, job.size, self._roots)
            self._run(job, None)

    def run_on(self, card: Card, job: Job) -> None:
        with self._recorder.trip():
            self._recorder.begin(f"{job.label} room")
            if not card.uuid:
                raise Unproven("NVML cannot open it; it may be lost, or denied to this container")
            free, processes = card.free_memory(), card.room_for_processes()
            if processes == 0:
                raise Unproven("its compute mode admits no further process")
            check_gpu_room(free, job.size)
            check_host_room(job.device, job.size, self._roots)
            assert free
            self._recorder.passed(f"{card.name}, {format_bytes(free)} free")
            self._run(replace(job, why_no_sharing=why_no_second_process(free, processes)), card)

    def _run(self, job: Job, card: Card | None) -> None:
        # By UUID, since CUDA and NVML may number the GPUs differently.
        variables = self._variables | {"CUDA_VISIBLE_DEVICES": card.uuid if card else "", "CUDA_MODULE_LOADING": "LAZY"}
        seen, running = ProbeResult(probe="", subject=""), f"{job.label} {START}"
        try:
            with closing(run_worker(job, variables, self._time_limit)) as lines:
                for progress in lines:
                    self._pass_on(progress.result, seen, job, card)
                    seen, running = progress.result, progress.running or running
        except Aborted as aborted:
            self._recorder.begin(running)
            raise _abort_outcome(aborted, job, running, started=bool(seen.legs)) from None

    def _pass_on(self, now: ProbeResult, seen: ProbeResult, job: Job, card: Card | None) -> None:
        result = self._recorder.result
        known = {finding.id for finding in result.findings}
        result.findings += [finding for finding in now.findings if finding.id not in known]
        result.gaps += now.gaps[len(seen.gaps) :]
        result.proven += now.proven[len(seen.proven) :]
        for leg in now.legs[len(seen.legs) :]:
            self._recorder.add(self._beside_link(leg, job, card) if card and leg.plain_copy_bytes_per_second else leg)

    def _beside_link(self, leg: Leg, job: Job, card: Card) -> Leg:
        """The link is read just after a copy, since an idle one may narrow to save power."""
        link = card.link()
        # A faster copy did not use PCIe: Grace Hopper, for one, has its own link to the host.
        if not link or not link.bytes_per_second or (leg.bytes_per_second or 0) > link.bytes_per_second:
            return leg
        if link.lanes_in_use < link.lanes and leg.name.endswith(f"{job.layouts[0]} {COPY_TO_HOST}"):
            self._recorder.begin(leg.name)
            summary = f"The link of {job.label} uses {link.lanes_in_use} of its {link.lanes} lanes."
            self._recorder.found(Fault(gpu_link_degraded, summary, leg.figures, subject=job.subject))
        return replace(leg, link_bytes_per_second=link.bytes_per_second, detail=f"PCIe {link.generation} x{link.lanes}")


def _abort_outcome(aborted: Aborted, job: Job, running: str, started: bool) -> Fault | Unproven:
    if aborted.killed:
        return Unproven(f"{aborted}, probably for want of host memory; pass a smaller --size")
    if not started:
        return Unproven(f"torch did not start: {aborted}" + ("; raise --time-limit" if aborted.timed_out else ""))
    if aborted.timed_out and running.endswith(THROUGH_STORE):
        return Unproven(f"{aborted}; the store is slow, so raise --time-limit or pass a smaller --size")
    if running.endswith(SHARING[job.device]):
        return explain_unshared(str(aborted), "", job.label, job.subject)
    summary = f"The round trip on {job.label} {'did not finish in time' if aborted.timed_out else 'crashed'}."
    fix = f"With a large --size, raise --time-limit. {GPU_FAILED.remedy}" if aborted.timed_out else ""
    return Fault(GPU_FAILED, summary, str(aborted), fix, job.subject)
