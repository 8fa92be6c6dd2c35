"""Whatever is given, a reader refuses it with a reason or reads it, and no check raises."""

import re
import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvdoctor.model import Origin
from kvdoctor.syntax.decoding import decode
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import read_env_file, split_words
from tests.inputs.samples import SAMPLES, SIZE
from tests.inputs.test_platforms import LIMITED, UNLIMITED
from tests.support import alarms, engine, report_of

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
NOISE = [
    *"\n\t\"'\\$:=-#%{}[]()|,\u00b2\ufffc",
    "",
    " ",
    "${",
    "$(",
    "null",
    "[]",
    "{}",
    "-1",
    "1e999",
    "9" * 5000,
    "```\n",
]
EDITS = st.lists(st.tuples(st.integers(0, 400), st.sampled_from(NOISE)), min_size=1, max_size=3)
FILES = {name: {name: text} for name, text in SAMPLES.items()} | LIMITED | UNLIMITED
LINE = st.text(st.characters(exclude_categories=("Cc", "Cs", "Zl", "Zp")))


def raised(files):
    return [gap for gap in report_of(files).not_checked if " raised " in gap.why]


@pytest.mark.parametrize("sample", FILES)
@settings(SEEDED, max_examples=25)
@given(edits=EDITS)
def test_a_damaged_file_raises_nothing(sample, edits):
    name, text = next(iter(FILES[sample].items()))
    tokens = re.findall(r"\w+|\s+|.", text)
    for position, noise in edits:
        tokens[position % len(tokens)] = noise
    assert not raised(FILES[sample] | {name: "".join(tokens)})


@pytest.mark.parametrize("size", ["inf", "nan", "1e308", "9" * 400])
def test_a_size_out_of_range_is_a_finding(size):
    files = {"chat.yaml": engine(env={SIZE: size})}
    assert list(alarms(report_of(files))) == ["value-not-usable"] and not raised(files)


def test_counters_out_of_range_raise_nothing():
    counters = ("prefix_cache_queries_total", "prefix_cache_hits_total", "time_to_first_token_seconds_count")
    assert not raised({"metrics.prom": "".join(f"vllm:{name} 1e308\n" for name in counters)})


@SEEDED
@given(st.binary(max_size=100))
def test_any_bytes_raise_nothing(data):
    assert not raised({"input": data})
    decode(data).encode()


@SEEDED
@given(st.lists(LINE, max_size=5))
def test_quoted_words_come_back(words):
    assert [word.text for word in split_words(Argument(shlex.join(words), Origin("a", 1)))] == words


@SEEDED
@given(LINE.filter(lambda text: "'" not in text))
def test_a_quoted_value_comes_back(value):
    (setting,) = read_env_file(Argument(f"# A comment\nexport A='{value}' # another\n", Origin("a", 1)))
    assert (setting.value, setting.origin.line) == (value, 2)
