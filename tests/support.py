"""Running the real pipeline on files that a test writes."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import yaml
from click.testing import CliRunner

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.cli import main
from kvdoctor.diagnosis import diagnose

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests/data"
CAPTURES = DATA / "captures"
INCIDENTS = DATA / "incidents"
IN_PROCESS = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both", "kv_load_failure_policy": "recompute"}
MP = IN_PROCESS | {"kv_connector": "LMCacheMPConnector"}


def snapshot_of(files, **options):
    """`files` maps names to text, bytes or a Path to copy."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, content in files.items():
            data = content.read_bytes() if isinstance(content, Path) else content
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        return take_snapshot(Options(paths=(".",), **options))


def report_of(files, **options):
    return checked(diagnose(snapshot_of(files, **options), Options(**options).rules))


def report_on(*paths, **options):
    settings = Options(paths=tuple(map(str, paths)), **options)
    return checked(diagnose(take_snapshot(settings), settings.rules))


def checked(report):
    """What every report owes: nothing raised, and each finding has its evidence, its fix and its cause."""
    assert not [gap for gap in report.not_checked if " raised " in gap.why]
    for finding in report.findings:
        assert finding.evidence and finding.summary and finding.fix, finding
        assert finding.caused_by in {None, *(other.id for other in report.findings)}
    return report


def found(report, check):
    """The one finding of this check, or None."""
    findings = [finding for finding in report.findings if finding.check == check]
    assert len(findings) <= 1, findings
    return findings[0] if findings else None


def alarms(report):
    """The checks that found a warning or worse, in reading order."""
    return [finding.check for finding in report.findings if finding.severity != "info"]


def gaps(report):
    return " | ".join(f"{gap.what}: {gap.why}" for gap in report.not_checked)


def run(*arguments, **keywords):
    """The command line, in this process."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **keywords)


def deployment(name="chat", *, image, command=(), args=(), env=None, pod=None, **container):
    """A Deployment as YAML. `env` is a dict, `pod` adds to the pod's spec, and the rest to the container."""
    container |= {"name": "main", "image": image, "command": list(command), "args": list(args)}
    container["env"] = [{"name": key, "value": value} for key, value in (env or {}).items() if value is not None]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **(pod or {})}}
    metadata = {"name": name, "namespace": "llm"}
    manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": template}}
    return yaml.safe_dump(manifest, sort_keys=False)


def engine(name="chat", *, version="0.4.7", model="org/Llama-8B", transfer=IN_PROCESS, args=(), env=None, **rest):
    """A sound vLLM Deployment with LMCache, for a test to break. A variable set to None is left out."""
    arguments = [model, *args, *(["--kv-transfer-config", json.dumps(transfer)] if transfer else [])]
    variables = {"PYTHONHASHSEED": "0", "PROMETHEUS_MULTIPROC_DIR": "/tmp"} | (env or {})
    defaults = {
        "image": f"lmcache/vllm-openai:v{version}",
        "resources": {"limits": {"memory": "256Gi"}},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        "pod": {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]},
    }
    return deployment(name, args=arguments, env=variables, **(defaults | rest))


def service(name, port, target=None, selects=None):
    spec = {"selector": {"app": selects or name}, "ports": [{"port": port, "targetPort": target or port}]}
    metadata = {"name": name, "namespace": "llm"}
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
