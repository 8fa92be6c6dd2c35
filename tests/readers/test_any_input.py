"""Whatever is given, a reader refuses it with a reason or reads it: nothing raises."""

import re
import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvdoctor.launch.flags import Argument
from kvdoctor.launch.variables import read_env_file, split_words
from kvdoctor.model import Origin
from kvdoctor.readers.decoding import decode
from tests.readers.samples import SAMPLES
from tests.support import snapshot_of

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
LINE = st.text(st.characters(exclude_categories=("Cc", "Cs", "Zl", "Zp")))


def raised(files):
    return [gap for gap in snapshot_of(files).gaps if " raised " in gap.why]


@pytest.mark.parametrize("name", SAMPLES)
@settings(SEEDED, max_examples=25)
@given(edits=EDITS)
def test_a_damaged_file_raises_nothing(name, edits):
    tokens = re.findall(r"\w+|\s+|.", SAMPLES[name])
    for position, noise in edits:
        tokens[position % len(tokens)] = noise
    assert not raised({name: "".join(tokens)})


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
