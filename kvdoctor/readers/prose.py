"""Finding the commands and settings in a report that marks them with nothing but indentation, or not at all."""

import re
import textwrap
from itertools import groupby

from msgspec.structs import replace

from kvdoctor.readers.intake import Document
from kvdoctor.readers.logs.scanning import looks_like_log

_LABEL = re.compile(r"(?:\d+\. |[-*] )?\**[A-Z][^:=_]*+:\**\s*|\*\*[^*]+\*\*:?\s*|</?(?:details|summary)\b.*")
_SENTENCE = re.compile(r"(?:[A-Z][a-z']*+,?|[a-z]++(?: [A-Za-z',]++){3}) (?!=)\S+ \S")
_LOG_PREFIX = re.compile(r"\[ *+\d++\.\d++\] |\[\w{3} \w{3} [ \d]\d |\(\w[^()]{0,40} pid=\d++\)|\[rank\d++\]:")
_CODE = re.compile(
    r"(?:if|elif|for|while|until|case|then|else|do|echo|export|unset|sudo|exec|nohup|uv|pip3?|conda|apt|docker|kubectl"
    r"|helm|from|import|def|class|with|return|raise|assert|bind|save) "
)


def is_prose(line: str) -> bool:
    if _LABEL.fullmatch(line):
        return True
    return bool(_SENTENCE.match(line)) and not _CODE.match(line) and not (line[0].islower() and " --" in line)


def _is_logged(line: str) -> bool:
    return bool(_LOG_PREFIX.match(line)) or (not line.startswith((" ", "\t", "#")) and looks_like_log(line))


def code_pieces(document: Document) -> list[Document] | None:
    """The runs of lines between the sentences and log lines, or None for a text that has neither."""
    lines = document.text.split("\n")
    other = [is_prose(line) or _is_logged(line) for line in lines]
    if not any(other):
        return None
    pieces = []
    for is_other, run in groupby(range(len(lines)), other.__getitem__):
        numbers = list(run)
        text = "\n".join(lines[each].strip("`") if lines[each].startswith("`") else lines[each] for each in numbers)
        if not is_other and text.strip():
            pieces.append(replace(document, text=textwrap.dedent(text), first_line=document.first_line + numbers[0]))
    return pieces
