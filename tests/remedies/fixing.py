"""Running remedies on files in the working folder."""

from pathlib import Path

from kvdoctor import remedies
from kvdoctor.app.fixing import fix_options
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.model import Action, Certainty, Change, Finding, Report, Severity, Status
from kvdoctor.remedies.editing.declared import declarations
from tests.support import engine

HERE = Options(paths=(".",))
FIXING_HERE = fix_options(HERE)
TRANSFER = '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'
CONTROLLED = {
    "LMCACHE_ENABLE_CONTROLLER": "true",
    "LMCACHE_CONTROLLER_PULL_URL": "router.llm.svc:9000",
    "LMCACHE_CONTROLLER_REPLY_URL": "router.llm.svc:9001",
    "LMCACHE_LMCACHE_WORKER_PORTS": "8001",
    "LMCACHE_LMCACHE_WORKER_HEARTBEAT_TIME": "10",
}


def nameless_engine(name="chat", **variables):
    """A Deployment whose only fault is that it has no instance id."""
    return engine(name, version="0.4.2", env=CONTROLLED | variables)


def write(files):
    for name, content in files.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def contents():
    return {str(path): path.read_bytes() for path in sorted(Path().rglob("*")) if path.is_file()}


def remedy_for(action, name="", value="", role="engine"):
    """The remedy for one change to the component of this role, as if a check had asked for it."""
    snapshot = take_snapshot(HERE)
    component = next(each for each in snapshot.components if each.role == role)
    origin = None
    if action in (Action.REPLACE_VALUE, Action.RENAME, Action.REMOVE):
        origin = next(each.setting.origin for each in declarations(component) if each.setting.name == name)
    finding = Finding(
        id="asked",
        check="asked",
        severity=Severity.WARNING,
        subject=component.name,
        summary="A test asked for it.",
        fix="Change it.",
        certainty=Certainty.PREDICTED,
        components=[component.name],
        changes=[Change(action, name, value, origin)],
    )
    (remedy,) = remedies.plan(snapshot, Report(status=Status.WARNING, findings=[finding]), FIXING_HERE)
    return remedy


def make(action, name="", value="", role="engine"):
    remedy = remedy_for(action, name, value, role)
    assert remedy.automatic, remedy.manual
    (result,) = remedies.apply([remedy], FIXING_HERE, allow_data_loss=True)
    assert result.outcome is remedies.Outcome.NEEDS_RESTART, result.details
