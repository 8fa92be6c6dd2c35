"""Each habit of a client is named in every format, and healthy traffic raises no alarm."""

import json

import pytest

from tests.support import alarms, report_of
from tests.traffic.workloads import (
    FORMATS,
    WITHOUT_SALTS,
    Writer,
    chats,
    lines,
    one_offs,
    retrieval,
    said,
    templated,
    token_ids,
)


def in_system(make, at=0):
    def habit(body, turn):
        text = body["messages"][0]["content"]
        body["messages"][0]["content"] = f"{text[:at]} {make(turn)} {text[at:]}"

    return habit


def shuffled_tools(body, turn):
    body["tools"] = turn.shuffled(body["tools"])


def shuffled_properties(body, turn):
    for tool in body["tools"]:
        schema = tool["function"]["parameters"]
        schema["properties"] = dict(turn.shuffled(schema["properties"].items()))


def shuffled_profile(turn):
    return json.dumps(dict(turn.shuffled({"plan": "gold", "region": "north", "seats": 12, "trial": False}.items())))


def window(body, turn):
    body["messages"][1:] = body["messages"][1:][-5:]


def summarised(body, turn):
    if len(body["messages"]) > 6:
        body["messages"][1:-5] = [said("system", f"So far: {turn.text(300)}")]


def trimmed_answers(body, turn):
    for message in body["messages"][2:-4:2]:
        message["content"] = message["content"][:60]


def restamped_history(body, turn):
    body["messages"][1]["content"] = f"[{turn.now:%H:%M:%S}] {body['messages'][1]['content']}"


def clock_in_a_tool(body, turn):
    body["tools"][0]["function"]["description"] += f" It is now {turn.now:%c}."


def salted(make):
    return lambda body, turn: body.update(cache_salt=make(turn))


def clock_at_the_end(body, turn):
    body["messages"][-1]["content"] += f"\nSent at {turn.now.isoformat()}"


def context_in_the_last_message(body, turn):
    body["messages"][-1]["content"] = f"{turn.text(1500)}\n{body['messages'][-1]['content']}"


def halved_when_long(body, turn):
    del body["messages"][1 : 1 + (len(body["messages"]) - 2) // 16 * 12]


def without_spaces(habit):
    def changed(body, turn):
        for message in body["messages"]:
            message["content"] = "".join(chr(0x4E00 + ord(each)) for each in message["content"][::3])
        habit(body, turn)

    return changed


LONG = {"answer": 1500}
CLOCK = in_system(lambda turn: f"Now: {turn.now.isoformat()}")
VARIES, ORDER, HISTORY = "prompt-prefix-varies", "prompt-order-varies", "history-not-append-only"
HABITS = {
    "clock": (chats(CLOCK), VARIES, "clock"),
    "tools": (chats(shuffled_tools, tools=6), ORDER, "tool-order"),
    "keys": (chats(shuffled_properties, tools=6), ORDER, "key-order"),
    "window": (chats(window, **LONG), HISTORY, "history-dropped"),
    "summary": (chats(summarised, **LONG), HISTORY, "history-rewritten"),
    "id": (chats(in_system(lambda turn: f"Trace {turn.id()}", at=300)), VARIES, "id"),
    "salt": (chats(salted(Writer.id)), "salt-per-request", "salt"),
}
MORE_HABITS = {
    "spoken time": (chats(in_system(lambda turn: f"It is {turn.now:%A, %B %d, %I:%M:%S %p}.")), VARIES, "clock"),
    "epoch": (chats(in_system(lambda turn: f"ts={turn.now.timestamp():.0f}"), turns=1, sessions=30), VARIES, "clock"),
    "clock after the instructions": (chats(in_system(lambda turn: turn.now.ctime(), at=9999)), VARIES, "clock"),
    "clock in Chinese": (chats(without_spaces(CLOCK)), VARIES, "clock"),
    "clock in a tool": (chats(clock_in_a_tool, tools=3), VARIES, "clock"),
    "clock in the history": (chats(restamped_history), VARIES, "clock"),
    "short id": (chats(in_system(lambda turn: f"req_{turn.getrandbits(48):012x}"), turns=1, sessions=30), VARIES, "id"),
    "counter": (chats(in_system(lambda turn: f"Request #{turn.number + 95}.")), VARIES, "counter"),
    "name": (
        chats(in_system(lambda turn: f"You help {turn.word()} {turn.word()}."), turns=1, sessions=30),
        VARIES,
        "text",
    ),
    "memory": (chats(in_system(lambda turn: turn.text(500)), instructions=5000), VARIES, "text"),
    "header": (chats(in_system(lambda turn: f"{turn.now}\nUser: {turn.word()}\n{turn.id()}")), VARIES, "clock"),
    "profile": (chats(in_system(shuffled_profile), turns=1, sessions=30), ORDER, "key-order"),
    "four tools": (chats(shuffled_tools, tools=4, turns=1, sessions=40), ORDER, "tool-order"),
    "chosen tools": (
        chats(
            lambda body, turn: body.update(tools=body["tools"][turn.number % 5 :][: turn.randint(2, 6)]),
            tools=12,
            **LONG,
        ),
        VARIES,
        "tool-set",
    ),
    "passages before the history": (chats(in_system(lambda turn: turn.text(1500), at=9999), **LONG), VARIES, "text"),
    "short window": (chats(window, turns=14), HISTORY, "history-dropped"),
    "trimmed answers": (chats(trimmed_answers, turns=9, **LONG), HISTORY, "history-rewritten"),
}
HEALTHY = {
    "chat": chats(),
    "agent": chats(tools=8, turns=12, sessions=3),
    "retrieval": retrieval(),
    "one-offs": one_offs(),
}
MORE_HEALTHY = {
    "tenants": chats(salted(lambda turn: f"tenant-{turn.session % 3}")),
    "a salt for each user": chats(salted(lambda turn: f"user-{turn.session}")),
    "a name for each user": chats(in_system(lambda turn: f"You help user {turn.session}.")),
    "today's date": chats(in_system(lambda turn: f"Today is {turn.now:%Y-%m-%d}."), turns=50, answer=50),
    "clock at the end": chats(clock_at_the_end),
    "context in the last message": chats(context_in_the_last_message),
    "history halved seldom": chats(halved_when_long, turns=30, sessions=2),
    "two applications": [body for pair in zip(chats(seed=2), chats(seed=3), strict=True) for body in pair],
    "two orders, both cached": chats(shuffled_tools, tools=2, turns=1, sessions=40),
    "repeats": chats(turns=1) * 8,
    "small corpus": retrieval(corpus=6),
    "many passages": retrieval(corpus=14, passages=8),
    "one passage": retrieval(corpus=5, passages=1),
    "passages in the system prompt": retrieval(corpus=10, role="system"),
    "instructions after the passages": retrieval(layout="{passages}\n{closing}\n{question}"),
    "question first": retrieval(layout="{question}\n{passages}"),
    "log lines": one_offs(
        make=lambda w: "\n".join(
            f"2031-03-04 10:{w.randint(10, 59)}:00 INFO served /v1/items status=200 in {w.random()} s"
            for _ in range(40)
        )
    ),
    "short template": one_offs(make=lambda w: f"Order {w.id()}: {w.text(600)} Reply in JSON with the keys a, b and c."),
}


def only_alarm(report):
    (finding,) = [each for each in report.findings if each.severity != "info"]
    return finding.check, finding.id.rpartition(":")[2]


@pytest.mark.parametrize(
    ("habit", "form"), [(h, f) for h in HABITS for f in FORMATS if h != "salt" or f not in WITHOUT_SALTS]
)
def test_a_habit_is_named_in_every_format(habit, form):
    bodies, *expected = HABITS[habit]

    assert only_alarm(report_of({"recorded": FORMATS[form](bodies)})) == tuple(expected)


@pytest.mark.parametrize(
    ("habit", "form"),
    [(h, f) for h in MORE_HABITS for f in ("bodies", "completions") if (h, f) != ("chosen tools", "completions")],
)
def test_other_forms_of_the_habits_are_named(habit, form):
    bodies, *expected = MORE_HABITS[habit]

    assert only_alarm(report_of({"recorded": FORMATS[form](bodies)})) == tuple(expected)


@pytest.mark.parametrize(
    ("name", "form"),
    [*((n, f) for n in HEALTHY for f in FORMATS), *((n, f) for n in MORE_HEALTHY for f in ("bodies", "completions"))],
)
def test_healthy_traffic_raises_no_alarm(name, form):
    report = report_of({"recorded": FORMATS[form]((HEALTHY | MORE_HEALTHY)[name])})

    assert alarms(report) == []
    assert any("requests" in each.seen for each in report.examined)


def as_token_ids(bodies):
    return {"ids.jsonl": lines({"model": "m", "prompt": token_ids(templated(body))} for body in bodies)}


def test_token_ids_show_where_a_prefix_changes():
    assert "tokens into the prompt" in report_of(as_token_ids(HABITS["clock"][0])).findings[0].summary
    assert alarms(report_of(as_token_ids(HABITS["window"][0]))) == [HISTORY]
    assert [name for name, bodies in HEALTHY.items() if alarms(report_of(as_token_ids(bodies)))] == []


def test_two_habits_are_two_findings():
    def both(body, turn):
        window(body, turn)
        CLOCK(body, turn)

    report = report_of({"requests.jsonl": lines(chats(both, **LONG))})

    assert sorted(alarms(report)) == [HISTORY, VARIES]


def test_a_salt_is_named_even_behind_a_clock():
    report = report_of({"requests.jsonl": lines(chats(lambda *given: [CLOCK(*given), salted(Writer.id)(*given)]))})

    assert sorted(alarms(report)) == [VARIES, "salt-per-request"]
    assert all("and the other causes" in each.summary for each in report.findings)


def test_a_finding_says_where():
    (finding,) = report_of({"requests.jsonl": lines(HABITS["id"][0])}).findings

    assert "307 characters into the system prompt (message 1)" in finding.summary
    assert [each.line for each in finding.evidence] == [2, 1]
