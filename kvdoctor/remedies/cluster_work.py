"""Curing a finding by patching or restarting a workload in a cluster."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import TypeVar

from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.joining.assembly import assemble
from kvdoctor.inputs.kubernetes.objects import read_objects
from kvdoctor.live.kube.api import KubeApi
from kvdoctor.model import Action, Change, Component, Controller, Origin, Snapshot
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.declared_edits import DeclaredEdits
from kvdoctor.remedies.editing.editor import Edits, Workspace
from kvdoctor.remedies.editing.intent import Intent, intent_of
from kvdoctor.remedies.live_checks import LiveCheck
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.owners import steps_for_owner
from kvdoctor.remedies.rollouts import Rollout, cost_of_rollout
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.workloads import PodTemplate, Restart, Workload
from kvdoctor.remedies.work import NoSafeChange, Work
from kvdoctor.syntax.yaml_text import parse_trees

_PATCHABLE = ("Deployment", "StatefulSet", "DaemonSet")
W = TypeVar("W", bound=Workload)


class Template(Workspace):
    """A workload as a manifest, so that it is edited and read back just as a file is."""

    def __init__(self, target: PodTemplate, component: Component, options: FixOptions) -> None:
        self.target = target
        self._component = component
        self._options = options
        self.refresh()

    def refresh(self) -> None:
        with self.target.connected(self._options.access) as api:
            self.workload = self.target.fetch(api)
        metadata = {"name": self.target.workload, "namespace": self.target.namespace}
        manifest = {"kind": self.target.workload_kind, "metadata": metadata, "spec": self.workload["spec"]}
        self._text = json.dumps(manifest, indent=1, ensure_ascii=False)

    def text(self, origin: Origin) -> str:
        return self._text

    def read(self, edits: Edits) -> Snapshot:
        intake, name = Intake(self._options.assumptions), self.target.name
        try:
            read_objects(parse_trees(edits.get(name, self._text), name), self._component.scope, intake)
        except InputError as error:
            intake.skip(name, str(error))
        snapshot = assemble(intake.snapshot, self._options.assumptions)
        for component in snapshot.components:
            component.versions = self._component.versions | component.versions
        return snapshot

    def steps(self, edits: Edits) -> list[Step]:
        before = self.target.state_of(self.workload)
        return [Step(self.target, before, self.target.state_of(json.loads(text))) for text in edits.values()]

    def counterpart(self) -> Component:
        """The container in the template that the diagnosed component is a copy of."""
        wanted = (self._component.role, self._component.container.name)
        for component in self.read({}).components:
            if (component.role, component.container.name) == wanted:
                return component
        raise NoSafeChange(f"the command of {self._component.name} is not in the pod template of {self.target.name}")


class _WorkloadWork(Work):
    rolls_out = True

    def __init__(self, case: Case, component: Component, target: Workload) -> None:
        super().__init__(case)
        self._component = component
        self._target = target
        with target.connected(case.options.access) as api:
            self.cost = cost_of_rollout(target.fetch(api))

    def prepare(self) -> None:
        self._rollout = Rollout(self._target, self.case.options.access)
        self.live = not self._rollout.why_none
        self._check = LiveCheck(self.case, {self._component.workload}) if self.live else None

    def verify(self, wait: float, progress: Callable[[str], None]) -> list[str]:
        if not self._check:
            return [f"no new pod was waited for, since {self._rollout.why_none}"]
        return [self._rollout.wait(wait, progress), *self._check.verify(wait, progress)]


class PatchWork(_WorkloadWork):
    def __init__(self, case: Case, changes: Sequence[Change]) -> None:
        intents = [intent_of(change, case.components(change)) for change in changes]
        component = case.components(changes[0])[0]
        if len({intent.component.workload for intent in intents}) > 1:
            raise NoSafeChange("several workloads have to change together")
        self._controller = _controller_of(component)
        target = _target(PodTemplate, self._controller, case.options)
        super().__init__(case, component, target)
        self._template = Template(target, component, case.options)
        counterpart = self._template.counterpart()
        self._intents = [_moved(intent, counterpart) for intent in intents]
        self.loses_data = any(intent.evicts for intent in self._intents)
        finding_id = case.finding.id.replace(component.workload, counterpart.workload, 1)
        self._edits = DeclaredEdits(case, self._template, self._intents, finding_id)
        self.steps = self.plan()
        if not self.steps:
            raise NoSafeChange(f"the template of {target.name} is right already, and its pods have not followed it")

    def plan(self) -> list[Step]:
        self._template.refresh()
        return self._template.steps(self._edits.choose())

    def handed_over(self) -> list[str]:
        return steps_for_owner(self._controller, self._template.workload, self._intents)

    def verify(self, wait: float, progress: Callable[[str], None]) -> list[str]:
        self._template.refresh()
        return [*self._edits.verify(), *super().verify(wait, progress)]


class RestartWork(_WorkloadWork):
    """Neither Helm nor Argo CD reverts a restart."""

    def __init__(self, case: Case, change: Change) -> None:
        component = case.components(change)[0]
        self._restart = _target(Restart, _controller_of(component), case.options)
        super().__init__(case, component, self._restart)
        self._now = datetime.now(UTC).isoformat(timespec="seconds")
        self.steps = self.plan()

    def plan(self) -> list[Step]:
        before = self._restart.read(self.case.options.access)
        return [Step(self._restart, before, self._now)] if before < self._now else []


def _moved(intent: Intent, counterpart: Component) -> Intent:
    moved = replace(intent, component=counterpart)
    if intent.subject and not moved.subject_in(counterpart) and intent.change.action is not Action.SET_VARIABLE:
        setting = intent.subject.setting
        raise NoSafeChange(f"{setting.title} is set in {setting.origin.source}, and not so in the pod template")
    return moved


def _controller_of(component: Component) -> Controller:
    controller = component.controller
    if not controller or controller.kind == "Pod":
        raise NoSafeChange(f"no workload owns {component.name}, and a pod cannot be changed in place")
    if controller.kind not in _PATCHABLE or not controller.uid:
        raise NoSafeChange(f"make the change in {controller.manager_name or f'{controller.kind} {controller.name}'}")
    return controller


def _target(kind: type[W], controller: Controller, options: FixOptions) -> W:
    """The context is named outright, so that undo finds the cluster after the current context has changed."""
    with closing(KubeApi(options.access.timeout, options.cluster.context, options.cluster.namespace)) as api:
        context = "" if api.in_cluster else api.context
    return kind(context, controller.kind, controller.namespace, controller.name, controller.uid)
