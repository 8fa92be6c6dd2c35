"""Removing what end users wrote, and what the model answered, from a log record."""

import re

REMOVED = "[prompt removed]"

# Users' text can hold any quote or bracket, so nothing after its start is trusted to be the server's own words.
_START = re.compile(
    r"""
    \b(?:
        (?:Received|Added|Aborted)\ request\ [^\s:]+:\ (?=[a-z_]+[:=])  # vLLM. The parameters hold stop strings.
        | Request\ \S+\ (?:details|JSON\ body):
        | Generated\ response\ [^\s:]+[\w ()]*:
        | response_body=
        | Anthropic\ Messages\ Response:
        | (?:Receive|Finish)(?:\ OpenAI)?:\ (?=obj=)                    # SGLang
        | in=(?=\{'text'|GenerateReqInput)
        | (?:Generate|Embedding)ReqInput\(
        | (?:Prompt|Generated\ text):\ (?=['"])                         # Offline scripts
        | (?<![.-])(?:prompts?|prompt_text|messages|input_text|output_text)(?:\\?['"])?[:=]\ ?(?=b?\\?['"]|\[\\?['"{])
    )
    | \[(?:request_logger|log_response)\.py:\d+\]                       # vLLM repeats this on a record's every line.
    | "event\\?":\ ?\\?"request\.[\w.]+\\?"
    | ['"](?:input|content|text|body)\\?['"]:\ ?(?=\\?['"\[{])          # A request that an error quotes
    """,
    re.VERBOSE,
)
_HINTS = ("equest", "esponse", "rompt", "obj=", "ReqInput", "messages", "text", "input", "content", "body")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)


def _start_in(record: str) -> re.Match[str] | None:
    return _START.search(record) if any(map(record.__contains__, _HINTS)) else None


def without_prompt(record: str) -> str:
    """A record of one or more lines, cut where a request's or a reply's text begins."""
    start = _start_in(record)
    return f"{record[: start.end()].rstrip()} {REMOVED}" if start else record


def leaves_prompt_open(record: str) -> bool:
    """Whether the record ends inside a prompt's quotes, so that the lines below it, up to the next record, are too."""
    start = _start_in(record)
    return bool(start and re.search("['\"]", _QUOTED.sub("", record[start.end() :])))
