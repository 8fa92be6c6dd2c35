"""One run of `fix --apply`: journal, change, verify, and roll back what fails."""

from collections import defaultdict
from collections.abc import Sequence

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options
from kvdoctor.redaction import Redactor
from kvdoctor.remedies.journal import Journal, exclusively, new_journal
from kvdoctor.remedies.remedy import Outcome, Progress, Remedy, Result
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.base import ChangedSince, Target
from kvdoctor.remedies.undoing import steps_back
from kvdoctor.remedies.work import NotCured, Work

Batch = list[tuple[Remedy, Work]]


class Run:
    def __init__(
        self, options: Options, allow_data_loss: bool, verify_gpu: bool, wait: float, progress: Progress
    ) -> None:
        self._options = options
        self._allow_data_loss = allow_data_loss
        self._verify_gpu = verify_gpu
        self._wait = wait
        self._progress = progress
        self._redactor = Redactor()
        self._left_as: dict[Target, str] = {}
        """The state in which this run has left each target."""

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

                probe_gpu(self._options)  # With no GPU or no torch this raises, before anything is changed.
            with exclusively():
                journal = new_journal()
                results += [result for batch in batches.values() for result in self._apply(batch, journal)]
        order = [id(remedy) for remedy in remedies]
        return sorted(results, key=lambda result: order.index(id(result.remedy)))

    def _apply(self, batch: Batch, journal: Journal) -> list[Result]:
        earlier = len(journal.record.steps)
        try:
            for _, work in batch:
                work.prepare()
            for remedy, work in batch:
                self._say(f"Applying: {remedy.title}")
                self._change(work, journal)
            self._say("Verifying")
            proofs = [work.verify(self._wait, self._say) for _, work in batch]
            on_gpu = self._gpu_round_trip() if self._verify_gpu else []
        except Exception as error:  # Whatever kept a change from being verified, it must not stay.
            why = str(error) if isinstance(error, KvdoctorError) else f"it raised {type(error).__name__}: {error}"
            outcome, details = self._roll_back(journal.record.steps[earlier:], journal)
            return [self._result(remedy, outcome, [why, *details]) for remedy, _ in batch]
        return [
            self._result(remedy, Outcome.VERIFIED if work.live else Outcome.NEEDS_RESTART, proof + on_gpu)
            for (remedy, work), proof in zip(batch, proofs, strict=True)
        ]

    def _change(self, work: Work, journal: Journal) -> None:
        steps = work.steps
        if any(self._left_as.get(step.target, step.before) != step.before for step in steps):
            steps = work.plan()  # The same change, made on top of an earlier remedy's.
        shown = {step.target: step.before for step in work.steps}
        for step in steps:
            target = step.target
            if not target.read(self._options) == step.before == self._left_as.get(target, shown.get(target)):
                raise ChangedSince(target.name)
        rehearsed = [
            Step(step.target, step.before, step.target.rehearse(step.before, step.after, self._options))
            for step in steps
        ]
        for step in rehearsed:
            journal.add(step)
            step.target.write(step.before, step.after, self._options)
            self._left_as[step.target] = step.after

    def _roll_back(self, steps: list[Step], journal: Journal) -> tuple[Outcome, list[str]]:
        """Consent to a change covers taking it back, except where only the way back deletes data."""
        try:
            back = steps_back(steps, self._options)
            if not self._allow_data_loss and any(step.target.loses_data(step.before, step.after) for step in back):
                return Outcome.FAILED, ["going back can delete cached data: use --undo --allow-data-loss"]
            for step in back:
                self._say(f"Rolling back {step.target.name}")
                step.target.write(step.before, step.after, self._options)
                self._left_as[step.target] = step.after
            journal.forget([step for step in steps if step.target.reversible])
        except KvdoctorError as error:
            return Outcome.FAILED, [f"it could not be rolled back: {error}", "try again with kvdoctor fix --undo"]
        if any(not step.target.reversible for step in steps):
            return Outcome.FAILED, ["a restart cannot be taken back", *(f"{s.target.name} is restored" for s in back)]
        return (Outcome.ROLLED_BACK, []) if back else (Outcome.SKIPPED, ["nothing was changed"])

    def _gpu_round_trip(self) -> list[str]:
        from kvdoctor.probes import probe_gpu

        self._say("Running the GPU round trip")
        result = probe_gpu(self._options)
        if not result.passed:
            reasons = [finding.summary for finding in result.findings] or [gap.why for gap in result.gaps]
            raise NotCured(f"the GPU round trip did not pass: {' '.join(reasons)}")
        return result.proven

    def _say(self, text: str) -> None:
        self._progress(self._redactor.text(text))

    def _result(self, remedy: Remedy, outcome: Outcome, details: list[str]) -> Result:
        redactor = remedy.work.case.redactor if remedy.work else self._redactor
        return Result(remedy, outcome, redactor.shown(details))
