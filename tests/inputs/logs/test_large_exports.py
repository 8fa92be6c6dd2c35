"""Large logs are unwrapped in bulk and sampled by template. Both must agree with reading line by line."""

import json
import random
import string

import pytest

from kvdoctor.inputs.logs.scanning import scan
from kvdoctor.syntax.logs.exports import BATCH_BYTES, Splitter

STAMP = "2026-03-02T10:00:%02d.5Z"
FORMS = {
    "kubectl": lambda n, text: f"[pod/vllm-{n % 3}/engine] {text}",
    "coloured compose": lambda n, text: f"\x1b[36mvllm-{n % 3}  | \x1b[0m{text}\r",
    "journal": lambda n, text: f"Mar 02 10:00:{n % 60:02} node-1 vllm{n % 2}[77]: {text}",
    "srun": lambda n, text: f"{n % 4}: {text}",
    "logcli": lambda n, text: f'{STAMP % (n % 60)} {{pod="vllm-{n % 2}"}}   {json.dumps({"message": text})}',
    "aws text": lambda n, text: f"EVENTS\t1772445600000\t{text}\t{1772445600000 + n}",
    "docker": lambda n, text: json.dumps({"log": f"{text}\n", "stream": "stdout", "time": STAMP % (n % 60)}),
    "forwarder": lambda n, text: json.dumps(
        {"date": 1772445600.5 + n, "log": text, "kubernetes": {"pod": f"p{n % 2}"}}
    ),
    "logger": lambda n, text: json.dumps({"level": "error", "msg": text, "exc_info": None if n % 50 else "a\nb"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_bulk_and_single_lines_agree(form):
    lines = [FORMS[form](n, f"request {n} {{é}} " + "went well " * 20) for n in range(2500)]
    lines[700], lines[900], lines[1100] = "a line without an envelope", "", '{"log": "cut sho'
    data = "\n".join([*lines, ""]).encode()
    assert len(data) > BATCH_BYTES // 2
    single = Splitter()
    expected = list(single.by_stream(single.entries(data)))
    assert list(Splitter().batches(data)) == expected
    assert not any(batch.data.startswith(lines[0].encode()) for batch in expected)


def test_a_flood_with_ids_is_counted_and_hides_no_line_with_its_punctuation():
    choose = random.Random(1).choices
    line = "ERROR 03-02 10:00:00 [serving.py:77] Request req_{} {}\n"
    lines = [line.format("".join(choose(string.ascii_letters, k=20)), "timed out") for _ in range(40_000)]
    lines[20_000] = line.format("7", "lost blocks").replace(":77]", ":99]")
    data = "".join(lines).encode()
    [component] = scan((data[at : at + BATCH_BYTES] for at in range(0, len(data), BATCH_BYTES)), "vllm.log", "")
    [rare] = [event for event in component.events if "lost blocks" in event.text]
    assert (rare.origin.line, rare.count) == (20_001, 1)
    assert any(event.sampled and event.count > 1000 for event in component.events)
