"""Writes lines as each collector exports them. A line is given as its time, its pod and its text."""

import csv
import io
import json
import re
import textwrap
from datetime import UTC, datetime


def at(time, form="%Y-%m-%dT%H:%M:%S.%fZ"):
    return datetime.fromtimestamp(time, UTC).strftime(form)


def each_line(write):
    return lambda lines: "".join(write(*line) + "\n" for line in lines)


def as_json(write):
    return each_line(lambda *line: json.dumps(write(*line)))


def newest_first(export):
    return lambda lines: export(lines[::-1])


def table(header, write, **dialect):
    def export(lines):
        text = io.StringIO()
        csv.writer(text, **dialect).writerows([header, *(write(*line) for line in lines)])
        return text.getvalue()

    return export


def without_colours(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def cut(width, trim=str):
    def write(time, pod, text):
        text = without_colours(text)
        return "\n".join(trim(text[start : start + width]) for start in range(0, len(text), width))

    return each_line(write)


def between_words(time, pod, text):
    return "\n".join(textwrap.wrap(without_colours(text), 100, break_on_hyphens=False))


def forwarded(time, pod, text):
    return {
        "time": at(time),
        "stream": "stderr",
        "log": text,
        "kubernetes": {"pod_name": pod, "container_name": "main"},
    }


def journal_record(time, pod, text):
    message = list(text.encode()) if "\x1b" in text else text
    return {
        "__REALTIME_TIMESTAMP": f"{time * 1e6:.0f}",
        "SYSLOG_IDENTIFIER": "run",
        "_HOSTNAME": pod,
        "MESSAGE": message,
    }


def cloudwatch_events(lines):
    events = [{"logStreamName": pod, "timestamp": int(time * 1000), "message": text} for time, pod, text in lines]
    pages = ({"searchedLogStreams": [], "events": events[at : at + 100]} for at in range(0, len(events), 100))
    return "\n".join(json.dumps(page, indent=4) for page in pages)


def insights_results(lines):
    names = ("@timestamp", "@logStream", "@message")
    rows = [(at(time, "%Y-%m-%d %H:%M:%S.%f"), pod, text) for time, pod, text in lines]
    return json.dumps(
        {"results": [[{"field": n, "value": v} for n, v in zip(names, row, strict=True)] for row in rows]}
    )


def gcloud(lines):
    entries = [
        {"resource": {"labels": {"pod_name": pod}}, "severity": "ERROR", "textPayload": text, "timestamp": at(time)}
        for time, pod, text in lines
    ]
    return json.dumps(entries, indent=2)


logcli = each_line(lambda time, pod, text: f'{at(time, "%FT%T+00:00")} {{pod="{pod}", stream="stderr"}} {text}')
journal = each_line(lambda time, pod, text: f"{at(time, '%b %d %T')} {pod} run[81]: {text}")
stamped = each_line(lambda time, pod, text: f"{at(time)} {text}")

WITH_STREAMS = {
    "kubectl --prefix": each_line(lambda time, pod, text: f"[pod/{pod}/main] {at(time)} {text}"),
    "compose": each_line(lambda time, pod, text: f"\x1b[36m{pod:12} | \x1b[0m{text}"),
    "swarm": each_line(lambda time, pod, text: f"{pod}.1.x8k2@gpu1    | {text}"),
    "stern": each_line(lambda time, pod, text: f"{pod} main {text}"),
    "stern -A -t": each_line(lambda time, pod, text: f"llm-prod {pod} main {at(time)} {text}"),
    "kubetail": each_line(lambda time, pod, text: f"[{pod}] {text}"),
    "logcli --forward": logcli,
    "logcli": newest_first(logcli),
    "logcli jsonl": as_json(lambda time, pod, text: {"labels": {"pod": pod}, "line": text, "timestamp": at(time)}),
    "fluent bit": as_json(forwarded),
    "journalctl": journal,
    "journalctl -r": newest_first(journal),
    "journalctl short-iso": each_line(lambda time, pod, text: f"{at(time, '%FT%T+0000')} {pod} run[81]: {text}"),
    "journalctl short-full": each_line(lambda time, pod, text: f"{at(time, '%a %F %T UTC')} {pod} run[81]: {text}"),
    "journalctl json": as_json(journal_record),
    "syslog": each_line(lambda time, pod, text: f"{at(time, '%b %d %T')} {pod} run: {text}"),
    "aws logs tail": each_line(lambda time, pod, text: f"{at(time, '%FT%T.%f+00:00')} llm/{pod}/0 {text}"),
    "aws logs tail, forwarded": each_line(
        lambda *line: f"{at(line[0])} ip-10-0-0-1.log {json.dumps(forwarded(*line))}"
    ),
    "cloudwatch events": cloudwatch_events,
    "cloudwatch insights": newest_first(insights_results),
    "cloudwatch insights csv": newest_first(
        table(["@timestamp", "@logStream", "@message"], lambda time, pod, text: [at(time, "%F %T.%f"), pod, text])
    ),
    "gcloud": newest_first(gcloud),
    "srun": each_line(lambda time, pod, text: f"{ord(pod[-1]) - 88:2}: {text}"),
}
WITHOUT_STREAMS = {
    "kubectl --timestamps": stamped,
    "newest first": newest_first(stamped),
    "cri": each_line(lambda time, pod, text: f"{at(time)} stderr F {text}"),
    "docker json": as_json(lambda time, pod, text: {"log": text + "\n", "stream": "stderr", "time": at(time)}),
    "grafana txt": newest_first(each_line(lambda time, pod, text: f"{time * 1000:.0f}\t{at(time)}\t{text}")),
    "cloudwatch text": each_line(lambda time, pod, text: f"EVENTS\t{time * 1000:.0f}\t{text}\t{time * 1000:.0f}"),
    "cloudwatch csv": table(["timestamp", "message"], lambda time, pod, text: [int(time * 1000), text]),
    "spreadsheet": table(["Time", "Line"], lambda time, pod, text: [at(time, "%F %T"), text], delimiter=";"),
    "windows": each_line(lambda time, pod, text: text + "\r"),
    "80 columns": cut(80),
    "132 columns, copied": cut(132, str.rstrip),
    "wrapped between words": each_line(between_words),
}
EXPORTS = WITH_STREAMS | WITHOUT_STREAMS
