"""One run of `fix --apply`: journal, change, verify, and roll back what fails."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from kvdoctor.errors import KvdoctorError
from kvdoctor.redaction import Redactor
from kvdoctor.remedies.journal import Entry, Journal, digest, exclusively, new_journal
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.remedy import Outcome, Progress, Remedy, Result
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.base import ChangedSince, Target
from kvdoctor.remedies.targets.workloads import Workload
from kvdoctor.remedies.undoing import by_target, way_back
from kvdoctor.remedies.work import NotCured, Work

Batch = list[tuple[Remedy, Work]]


class Run:
    def __init__(
        self, options: FixOptions, allow_data_loss: bool, verify_gpu: bool, wait: float, progress: Progress
    ) -> None:
        self._urls = options.urls
        self._access = options.access
        self._roots = options.host_roots
        self._allow_data_loss = allow_data_loss
        self._verify_gpu = verify_gpu
        self._wait = wait
        self._progress = progress
        self._redactor = Redactor()
        self._left_as: dict[Target, str] = {}
        """The state in which this run has left each target."""
        self._verified: list[Entry] = []
        self._number: int | None = None

    def apply(self, remedies: Sequence[Remedy]) -> list[Result]:
        results: list[Result] = []
        batches: dict[object, Batch] = defaultdict(list)
        for index, remedy in enumerate(remedies):
            if not remedy.work:
                results.append(self._result(remedy, Outcome.SKIPPED, ["it has to be done by hand"]))
            elif remedy.loses_data and not self._allow_data_loss:
                reason = "it can delete cached data, so it needs --allow-data-loss"
                results.append(self._result(remedy, Outcome.SKIPPED, [reason]))
            else:
                key = remedy.work.steps[0].target.name if remedy.work.rolls_out else index
                batches[key].append((remedy, remedy.work))
        if batches:
            if self._verify_gpu:
                from kvdoctor.probes import probe_gpu

                probe_gpu(self._access, self._roots)  # With no GPU or no torch this raises, before anything is changed.
            with exclusively():
                journal = new_journal()
                self._number = journal.number
                try:
                    results += [result for batch in batches.values() for result in self._apply(batch, journal)]
                except KeyboardInterrupt:
                    raise KvdoctorError(self._state_left(journal)) from None
        order = [id(remedy) for remedy in remedies]
        return sorted(results, key=lambda result: order.index(id(result.remedy)))

    def _apply(self, batch: Batch, journal: Journal) -> list[Result]:
        earlier = len(journal.record.steps)
        losses: list[Callable[[], str]] = []
        try:
            for _, work in batch:
                work.prepare()
            for remedy, work in batch:
                self._say(f"Applying: {remedy.title}")
                self._change(work, journal, losses)
            self._say("Verifying")
            proofs = [work.verify(self._wait, self._say) for _, work in batch]
            on_gpu = self._gpu_round_trip() if self._verify_gpu else []
        except Exception as error:  # Whatever kept a change from being verified, it must not stay.
            why = str(error) if isinstance(error, KvdoctorError) else f"it raised {type(error).__name__}: {error}"
            outcome, details = self._roll_back(journal.record.steps[earlier:], journal, losses)
            return [self._result(remedy, outcome, [why, *details]) for remedy, _ in batch]
        self._verified += journal.record.steps[earlier:]
        return [
            self._result(remedy, Outcome.VERIFIED if work.live else Outcome.NEEDS_RESTART, proof + on_gpu)
            for (remedy, work), proof in zip(batch, proofs, strict=True)
        ]

    def _change(self, work: Work, journal: Journal, losses: list[Callable[[], str]]) -> None:
        steps = work.steps
        if any(self._left_as.get(step.target, step.before) != step.before for step in steps):
            steps = work.plan()  # The same change, made on top of an earlier remedy's.
        shown = {step.target: step.before for step in work.steps}
        for step in steps:
            target = step.target
            if not target.read(self._access) == step.before == self._left_as.get(target, shown.get(target)):
                raise ChangedSince(target.name)
        rehearsed = [
            Step(step.target, step.before, step.target.rehearse(step.before, step.after, self._access))
            for step in steps
        ]
        for step in rehearsed:
            losses.append(step.target.watch_losses(step.before, step.after, self._access))
            journal.add(step)
            step.target.write(step.before, step.after, self._access)
            self._left_as[step.target] = step.after

    def _roll_back(
        self, entries: list[Entry], journal: Journal, losses: list[Callable[[], str]]
    ) -> tuple[Outcome, list[str]]:
        """Consent to a change covers taking it back, except where only the way back deletes data."""
        undo = f"kvdoctor fix --undo --run {journal.number}"
        try:
            back = [step for group in by_target(entries) if (step := way_back(group, self._urls, self._access).step)]
            if not self._allow_data_loss and any(step.target.loses_data(step.before, step.after) for step in back):
                return Outcome.FAILED, [f"going back can delete cached data: use {undo} --allow-data-loss"]
            for step in back:
                self._say(f"Restoring {step.target.name}")
                if step.target.loses_data(step.before, step.after):
                    losses.append(step.target.watch_losses(step.before, step.after, self._access))
                step.target.write(step.before, step.after, self._access)
                self._left_as[step.target] = step.after
            journal.forget([entry for entry in entries if entry.target.reversible])
        except KvdoctorError as error:
            return Outcome.FAILED, [f"it could not be taken back: {error}", f"try again with {undo}"]
        if any(not entry.target.reversible for entry in entries):
            return Outcome.FAILED, ["a restart cannot be taken back", *(f"{s.target.name} is restored" for s in back)]
        if not back:
            return Outcome.SKIPPED, ["nothing was changed"]
        lost = list(dict.fromkeys(filter(None, (ask() for ask in losses))))
        return Outcome.REVERTED_WITH_LOSS if lost else Outcome.ROLLED_BACK, lost

    def _state_left(self, journal: Journal) -> str:
        """Each target is read again, since the interruption may have come in the middle of a write."""
        states = []
        for group in reversed(by_target(journal.record.steps)):
            target = group[0].target
            try:
                changed = digest(target.with_credentials(self._urls).read(self._access)) != group[0].before
            except KvdoctorError as error:
                states.append(f"{target.full_name} may have been changed ({error})")
                continue
            if not changed:
                states.append(f"{target.full_name} is as it was")
            elif all(entry in self._verified for entry in group):
                states.append(f"{target.full_name} is changed and verified")
            else:
                rollout = ", and the cluster goes on replacing its pods" if isinstance(target, Workload) else ""
                states.append(f"{target.full_name} is changed but not verified{rollout}")
        if not states:
            return "interrupted; no change is left in place"
        return f"interrupted: {'; '.join(states)}. To reverse this run: kvdoctor fix --undo --run {journal.number}"

    def _gpu_round_trip(self) -> list[str]:
        from kvdoctor.probes import probe_gpu

        self._say("Running the GPU round trip")
        result = probe_gpu(self._access, self._roots)
        if not result.passed:
            reasons = [finding.summary for finding in result.findings] or [gap.why for gap in result.gaps]
            raise NotCured(f"the GPU round trip did not pass: {' '.join(reasons)}")
        return result.proven

    def _say(self, text: str) -> None:
        self._progress(self._redactor.text(text))

    def _result(self, remedy: Remedy, outcome: Outcome, details: list[str]) -> Result:
        redactor = remedy.work.case.redactor if remedy.work else self._redactor
        return Result(remedy, outcome, redactor.redact(details), self._number)
