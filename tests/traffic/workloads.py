"""Seeded, made-up requests, healthy and with one habit each, and the formats that they are recorded in."""

import csv
import io
import json
import random
import uuid
from datetime import UTC, datetime, timedelta

START = datetime(2031, 3, 4, 22, 58, tzinfo=UTC)
SYLLABLES = ["ba", "den", "ko", "lim", "ra", "sut", "ve", "no", "pi", "gor", "tha", "el"]


class Writer(random.Random):
    def word(self):
        return "".join(self.choices(SYLLABLES, k=self.randint(1, 3)))

    def text(self, characters):
        sentences = []
        while sum(map(len, sentences)) < characters:
            sentences.append(" ".join(self.word() for _ in range(self.randint(5, 14))).capitalize() + ".")
        return " ".join(sentences)

    def id(self):
        return str(uuid.UUID(int=self.getrandbits(128)))

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def tools(self, count=6):
        return [
            {
                "type": "function",
                "function": {
                    "name": f"{self.word()}_{number}",
                    "description": self.text(200),
                    "parameters": {
                        "type": "object",
                        "properties": {f"{self.word()}{each}": {"type": "string"} for each in "abcd"},
                    },
                },
            }
            for number in range(count)
        ]


def said(role, content):
    return {"role": role, "content": content}


def chats(habit=None, seed=1, sessions=6, turns=7, instructions=2400, answer=400, tools=0):
    """`habit(body, turn)` changes a body as a client would. `turn` has a writer, the time, and numbers."""
    writer = Writer(seed)
    system, definitions = writer.text(instructions), writer.tools(tools)
    histories, bodies = [[] for _ in range(sessions)], []
    for _ in range(turns):
        for session in writer.shuffled(range(sessions)):
            histories[session].append(said("user", writer.text(180)))
            body = {"model": "m", "messages": [said("system", system), *histories[session]]}
            body = json.loads(json.dumps(body | ({"tools": definitions} if tools else {})))
            writer.number, writer.session = len(bodies), session
            writer.now = START + timedelta(seconds=17 * len(bodies))
            if habit:
                habit(body, writer)
            bodies.append(body)
            histories[session].append(said("assistant", writer.text(answer)))
    return bodies


def retrieval(seed=1, corpus=30, passages=3, layout="{passages}\n\nQuestion: {question}", role="user", count=60):
    writer = Writer(seed)
    system, closing = writer.text(500), writer.text(300)
    documents = [f"[doc-{number:04}] {writer.text(900)}" for number in range(corpus)]
    bodies = []
    for _ in range(count):
        parts = {"passages": "\n\n".join(writer.sample(documents, passages)), "question": writer.text(80)}
        filled = layout.format(closing=closing, **parts)
        messages = [said("system", system), said("user", filled)]
        if role == "system":
            messages = [said("system", f"{system}\n{parts['passages']}"), said("user", parts["question"])]
        bodies.append({"model": "m", "messages": messages})
    return bodies


def one_offs(seed=1, make=lambda writer: writer.text(writer.randint(50, 3000))):
    writer = Writer(seed)
    return [{"model": "m", "messages": [said("user", make(writer))]} for _ in range(60)]


def templated(body):
    tools = "".join(f"\n{json.dumps(tool)}" for tool in body.get("tools", []))
    texts = [
        f"<|im_start|>{each['role']}\n{each['content']}{tools * (not number)}<|im_end|>\n"
        for number, each in enumerate(body["messages"])
    ]
    return "".join(texts) + "<|im_start|>assistant\n"


def token_ids(text):
    return [int.from_bytes(word.encode()) % 50021 for word in text.replace("<|", " <|").split()]


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


def _timed(bodies):
    return [(f"r{number:04}", START + timedelta(seconds=number), body) for number, body in enumerate(bodies)]


def _parameters(body):
    return {name: value for name, value in body.items() if name not in ("model", "messages")}


def _batch(bodies):
    return lines({"custom_id": name, "url": "/v1/chat/completions", "body": body} for name, _, body in _timed(bodies))


def _content_parts(bodies):
    return lines(
        body | {"messages": [said(m["role"], [{"type": "text", "text": m["content"]}]) for m in body["messages"]]}
        for body in bodies
    )


def _completions(bodies):
    return lines({"model": "m", "prompt": templated(body), "cache_salt": body.get("cache_salt")} for body in bodies)


def _litellm(bodies):
    return lines(
        {
            "id": name,
            "startTime": time.timestamp(),
            "model": "m",
            "api_base": "http://engine-0:8000/v1",
            "messages": body["messages"],
            "model_parameters": _parameters(body),
            "cache_hit": None,
        }
        for name, time, body in _timed(bodies)
    )


def _observations(bodies):
    return [
        {"id": name, "traceId": name, "type": "GENERATION", "startTime": time.isoformat(), "input": json.dumps(body)}
        for name, time, body in reversed(_timed(bodies))
    ]


def _langfuse_table(bodies):
    rows, out = _observations(bodies), io.StringIO()
    table = csv.DictWriter(out, rows[0])
    table.writeheader()
    table.writerows(rows)
    return out.getvalue()


def _otlp(bodies):
    spans = []
    for _, time, body in _timed(bodies):
        messages = [{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in body["messages"]]
        attributes = {
            "gen_ai.request.model": "m",
            "gen_ai.input.messages": json.dumps(messages),
            "gen_ai.tool.definitions": json.dumps(body.get("tools", [])),
        }
        listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
        spans += [{"name": "chat m", "startTimeUnixNano": f"{time.timestamp():.0f}000000000", "attributes": listed}]
        spans += [{"name": "GET /", "attributes": [{"key": "http.status_code", "value": {"intValue": "200"}}]}]
    return lines(
        {"resourceSpans": [{"scopeSpans": [{"spans": spans[at : at + 10]}]}]} for at in range(0, len(spans), 10)
    )


def _vllm_log(bodies, details=True):
    out = ["(APIServer pid=7) INFO 03-04 22:57:00 [api_server.py:1] vLLM API server version 0.32.0"]
    out += ["(APIServer pid=7) INFO:     Application startup complete."]
    for name, time, body in _timed(bodies):
        start, text = f"(APIServer pid=7) DEBUG {time:%m-%d %H:%M:%S} [request_logger.py:56]", templated(body)
        out += [f"{start} Request {name} JSON body: {json.dumps(body)}"]
        out += [
            f"{start} Request chatcmpl-{name} details: prompt: {text!r}, prompt_token_ids: {token_ids(text)}, "
            "prompt_embeds shape: None."
        ] * details
        out += [f"{start} Received request chatcmpl-{name}: params: SamplingParams(n=1), lora_request: None."]
    return "\n".join(out)


def _old_vllm_log(bodies):
    return "\n".join(
        f"INFO {time:%m-%d %H:%M:%S} [logger.py:40] Received request chatcmpl-{name}: prompt: {templated(body)!r}, "
        "params: SamplingParams(n=1), prompt_token_ids: None, prompt_embeds shape: None, lora_request: None."
        for name, time, body in _timed(bodies)
    )


def _sglang(bodies):
    return lines(
        {
            "timestamp": time.isoformat(),
            "event": event,
            "rid": name,
            "obj": {"text": templated(body), "input_ids": None, "cache_salt": body.get("cache_salt")},
        }
        for name, time, body in _timed(bodies)
        for event in ("request.received", "request.finished")
    )


FORMATS = {
    "bodies": lines,
    "indented list": lambda bodies: json.dumps(bodies, indent=2),
    "batch": _batch,
    "content parts": _content_parts,
    "completions": _completions,
    "litellm": _litellm,
    "langfuse": lambda bodies: json.dumps({"data": _observations(bodies)}, indent=1),
    "langfuse table": _langfuse_table,
    "otlp": _otlp,
    "vllm log": _vllm_log,
    "vllm log of bodies": lambda bodies: _vllm_log(bodies, details=False),
    "vllm 0.11 log": _old_vllm_log,
    "sglang": _sglang,
    "sglang log": lambda bodies: "".join(f"[2031-03-04 22:58:00] {line}" for line in _sglang(bodies).splitlines(True)),
}
WITHOUT_SALTS = ("otlp", "vllm 0.11 log")
