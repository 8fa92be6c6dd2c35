import re
from html.parser import HTMLParser

from kvdoctor.analysis.scene import Scene
from kvdoctor.demo import FOLDER
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Origin, Reading, Resource, Severity, Status, Usage
from kvdoctor.model.options import Rules
from kvdoctor.model.timeline import Curve, Event, EventKind, Impact, Incident, Performance, Timeline
from kvdoctor.output.html import report as html
from kvdoctor.output.html import timeline
from tests.support import engine, run, snapshot_of

HOSTILE = '<img src="http://example.invalid/x"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") and value != "data:,"]

    def handle_data(self, data):
        self.text += data


def test_the_page_has_the_causal_chain_and_the_evidence():
    result = run("check", FOLDER / "cache-server", "--format", "html")
    page = Page(result.stdout)
    assert result.exit_code == 1
    assert page.text.index("cache-server-unbounded") < page.text.index("Leads to container-oom-killed")
    assert "limits.memory=24Gi" in page.text


def test_users_text_stays_text_and_secrets_stay_out():
    manifest = engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "900", "LMCACHE_REMOTE_URL": "redis://:hunter22x@kv:1"})
    log = f"[2026-03-01 10:00:00,000] LMCache ERROR: odd {HOSTILE}\n"
    output = run("check", "-", "--format", "html", input=f"```\n{manifest}```\n```\n{log}```\n").stdout
    page = Page(output)
    assert HOSTILE in page.text and "900 GiB of 256 GiB" in page.text
    assert not page.links and not {"img", "script"} & set(page.tags)
    assert "hunter22x" not in output and output.isascii()


def test_a_memory_history_is_drawn_against_its_limit():
    snapshot = snapshot_of({"e.yaml": engine()})
    readings = [Reading(1798538400 + 60 * minute, minute * 2**27) for minute in range(30)]
    snapshot.components[0].usage = [Usage(Resource.CONTAINER_MEMORY, Origin("test"), 2**32, readings)]
    page = Page(html.render(diagnose(snapshot), Scene(snapshot, Rules())))
    assert "path" in page.tags and "4 GiB" in page.text


def test_the_traffic_page_has_the_breakdown_and_the_curve():
    page = Page(run("traffic", FOLDER / "low-hit-rate", "--format", "html").stdout)
    assert "path" in page.tags and "Where the prompt tokens go" in page.text


def test_the_timeline_page_has_the_account_and_a_line_that_breaks_at_a_gap():
    down = Event(time=1060, kind=EventKind.DOWN, severity=Severity.CRITICAL, subject=HOSTILE, summary="It is down.")
    impact = Impact("chat", Performance(90, 0.96, 0.1), Performance(80, 0.0, 1.2))
    incident = Incident(
        number=1, severity=Severity.CRITICAL, start=1060, end=1200, first_cause=down, summary="Down.", impacts=[impact]
    )
    rates = Curve("chat", [(1000, 0.96), (1050, 0.95), (1100, None), (1150, 0.0), (1200, 0.9)])
    found = Timeline(
        status=Status.CRITICAL, since=1000, until=1300, incidents=[incident], events=[down], hit_rates=[rates]
    )
    output = timeline.render(found)
    page = Page(output)
    assert "Likely first cause" in page.text and "96%" in page.text and HOSTILE in page.text
    assert re.search(r'<path d="M[^"M]+M[^"M]+"', output) and not page.links
