"""Deciding how each finding's changes can be made: in a file, in a cluster, on a server, or by hand."""

from collections import defaultdict
from functools import partial

from kvdoctor.analysis.scene import Scene
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Action, Change, Component, Report, Snapshot
from kvdoctor.model.units import format_bytes
from kvdoctor.redaction import Redactor
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.diffs import diff_of
from kvdoctor.remedies.file_work import Files, FileWork, plan_together
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.remedy import Remedy
from kvdoctor.remedies.work import NoSafeChange, Work

_SERVER_CALLS = (Action.SET_STORE_CONFIG, Action.SET_QUOTA)
_TITLES = {
    Action.SET_VARIABLE: "set {name}={value}",
    Action.SET_VARIABLE_TO_POD_NAME: "set {name} to the pod's name",
    Action.SET_FLAG: "set --{name}={value}",
    Action.SET_TRANSFER_FIELD: "set {name} to {value} in --kv-transfer-config",
    Action.REPLACE_VALUE: "set {name}={value}",
    Action.RENAME: "rename {name} to {value}",
    Action.REMOVE: "remove {name}",
    Action.SET_SHARED_MEMORY: "give /dev/shm {value}",
    Action.USE_TCP_PROBE: "replace the {name} probe",
    Action.DISABLE_SERVICE_LINKS: "turn service links off",
    Action.RESTART: "restart it",
    Action.SET_STORE_CONFIG: "set {name} to {value}",
    Action.SET_QUOTA: "set the quota of '{name}' to {value} GiB",
    Action.REPLACE_LEGACY_SERVER: "replace the legacy cache server with a store that evicts",
}


class Planner:
    def __init__(self, snapshot: Snapshot, options: FixOptions) -> None:
        self._snapshot = snapshot
        self._options = options
        self._redactor = Redactor(snapshot)
        self._files = Files(options)
        self._by_name: dict[str, list[Component]] = defaultdict(list)
        for component in snapshot.components:
            self._by_name[self._redactor.text(component.name)].append(component)

    def remedies(self, report: Report) -> list[Remedy]:
        """A symptom that asks for nothing more than its cause does goes when that is cured."""
        asked = {each.id: {(change.action, change.name) for change in each.changes} for each in report.findings}
        cases = [
            Case(finding, self._snapshot, self._options, self._redactor, self._by_name)
            for finding in report.findings
            if finding.caused_by not in asked or asked[finding.id] - asked[finding.caused_by]
        ]
        works = [self._attempt(case) for case in cases]
        plan_together([work for work in works if isinstance(work, FileWork)], self._files)
        return [self._remedy(case, work) for case, work in zip(cases, works, strict=True)]

    def _attempt(self, case: Case) -> Work | str:
        """The work, or why there is none."""
        actions = {change.action for change in case.finding.changes}
        if not actions or Action.REPLACE_LEGACY_SERVER in actions:
            return "the server is not among the inputs"
        try:
            return self._work(case)
        except Exception as error:  # One remedy that cannot be planned must not cost the user the others.
            is_expected = isinstance(error, KvdoctorError)
            return str(error) if is_expected else f"planning it raised {type(error).__name__}: {error}"

    def _remedy(self, case: Case, work: Work | str) -> Remedy:
        finding = case.finding
        title = self._redactor.text(_title(finding.changes)) if finding.changes else finding.summary
        remedy = partial(Remedy, finding=finding.id, check=finding.check, subject=finding.subject, title=title)
        if not finding.changes:
            return remedy(manual=[finding.fix])
        remedy = partial(remedy, reason=finding.summary)
        for change in finding.changes:
            if change.action is Action.REPLACE_LEGACY_SERVER and (servers := case.components(change)):
                from kvdoctor.remedies.bounded_store import replacement

                steps, manifests = replacement(servers[0], Scene(self._snapshot, self._options.rules))
                return remedy(
                    cost="The engines restart, and what the old server holds is lost.",
                    loses_data=True,
                    manual=self._redactor.redact(steps),
                    manifests="\n".join(map(self._redactor.text, manifests.splitlines())),
                )
        if isinstance(work, FileWork) and work.obstacle:
            work = work.obstacle
        if isinstance(work, str):
            return remedy(
                manual=[finding.fix, self._redactor.text(f"kvdoctor cannot do this for you: {work.rstrip('.')}.")]
            )
        remedy = partial(remedy, diff=diff_of(work.steps, self._redactor), cost=work.cost, loses_data=work.loses_data)
        if steps := work.handed_over():
            return remedy(manual=[finding.fix, *self._redactor.redact(steps)])
        return remedy(work=work)

    def _work(self, case: Case) -> Work:
        changes = case.finding.changes
        components = [next(iter(case.components(change)), None) for change in changes]
        if not all(components):
            raise NoSafeChange("it was found by another kvdoctor, which has to run the fix")
        found = list(filter(None, components))
        if all(change.action in _SERVER_CALLS for change in changes) and all(map(self._is_reached, found)):
            from kvdoctor.remedies.server_work import ServerWork

            return ServerWork(case, changes)
        if any(change.action is Action.SET_QUOTA for change in changes):
            raise NoSafeChange("a quota is set on the running server; name it with --url")
        edits = [change for change in changes if change.action is not Action.RESTART]
        if all(map(self._is_in_cluster, found)):
            from kvdoctor.remedies.cluster_work import PatchWork, RestartWork

            return PatchWork(case, edits) if edits else RestartWork(case, changes[0])
        if not edits:
            raise NoSafeChange("it restarts only workloads in a cluster, named with --kube")
        if not self._options.paths:
            raise NoSafeChange("name the file that starts it")
        return FileWork(case, edits, self._files)

    def _is_reached(self, component: Component) -> bool:
        """A replayed bundle names servers too, and fixing files opens no socket."""
        return bool(component.contact) and "://" in component.name and self._is_live(component)

    def _is_in_cluster(self, component: Component) -> bool:
        return bool(component.controller) and self._options.names_cluster and self._is_live(component)

    def _is_live(self, component: Component) -> bool:
        sources = [each for each in self._snapshot.sources if each.name != "files"]
        asked_directly = bool(self._options.urls or self._options.names_cluster)
        return asked_directly and any(component.name in source.components for source in sources)


def _title(changes: list[Change]) -> str:
    title = "; ".join(dict.fromkeys(map(_phrase, changes)))
    return title[0].upper() + title[1:]


def _phrase(change: Change) -> str:
    value = format_bytes(int(change.value)) if change.action is Action.SET_SHARED_MEMORY else change.value
    return _TITLES[change.action].format(name=change.name, value=value)
