"""What every check owes: it fires on the fault, is quiet on the sound counterpart, and raises no alarm unseen."""

import json
import shlex

import yaml

from tests.support import MP, alarms, found, report_of


def verify(check, *, firing, quiet, missing, says=(), severity=None):
    """Each input is a dict of files, or the text of one. Returns the finding on `firing`."""
    broken, sound, unseen = (
        report_of(each if isinstance(each, dict) else {"input": each}) for each in (firing, quiet, missing)
    )
    finding = found(broken, check)
    assert finding, [each.check for each in broken.findings]
    for words in says:
        assert words in f"{finding.summary} {finding.fix}"
    assert finding.severity == severity if severity else finding.severity != "info"
    assert sound.examined and not found(sound, check)
    assert check not in alarms(unseen)
    return finding


def together(*manifests):
    return "---\n".join(manifests)


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def serve(*flags, model="org/Llama-8B", transfer=MP):
    return shlex.join(
        ["vllm", "serve", model, *flags, *(["--kv-transfer-config", json.dumps(transfer)] if transfer else [])]
    )


def mp_server(*flags):
    return " ".join(["lmcache server --l1-size-gb 8 --eviction-policy LRU", *flags, "&"])


def mp(**extra):
    """The MP connector's config; `host="x"` becomes lmcache.mp.host."""
    return MP | {"kv_connector_extra_config": {f"lmcache.mp.{key}": value for key, value in extra.items()}}


def page(**series):
    """Metrics text. `__` in a name stands for `:`, and a value may be a dict from label text to value."""
    lines = []
    for name, values in series.items():
        for labels, value in values.items() if isinstance(values, dict) else [("", values)]:
            lines.append(f"{name.replace('__', ':')}{{{labels}}} {value}")
    return "\n".join([*lines, ""])


def log(*messages, level="WARNING"):
    return "".join(
        f"[2026-03-01 10:00:{second:02},000] LMCache {level}: {text}\n" for second, text in enumerate(messages)
    )


def pod(manifest, name="chat-0", **status):
    """The Pod of a Deployment, with its container's status."""
    workload = yaml.safe_load(manifest)
    template = workload["spec"]["template"]
    metadata = template["metadata"] | {"name": name, "namespace": "llm"}
    state = {"containerStatuses": [{"name": "main", "ready": True, "restartCount": 0} | status]}
    return yaml.safe_dump(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"], "status": state}
    )
