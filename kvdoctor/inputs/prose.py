"""Finding the commands and settings in a report that marks them with nothing but indentation, or not at all."""

import re
import textwrap
from itertools import groupby

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.logs.scanning import looks_like_log
from kvdoctor.inputs.signs import has_time_or_level

_LABEL = re.compile(r"(?:\d+\. |[-*] )?\**[A-Z][^:=_]*+:\**\s*|\*\*[^*]+\*\*:?\s*|</?(?:details|summary)\b.*")
_SENTENCE = re.compile(r"(?:[A-Z][a-z']*+,?|[a-z]++(?: [A-Za-z',]++){3}) (?!=)\S+ \S")
_LOG_PREFIX = re.compile(
    r"\[ *+\d++\.\d++\] |\[\w{3} \w{3} [ \d]\d |\(\w[^()]{0,40} pid=\d++\)|\[rank\d++\]:"
    r"|Traceback \(|[\w.]{1,80}(?:Error|Exception): "
)
_CODE = re.compile(
    r"(?:if|elif|for|while|until|case|then|else|do|echo|export|unset|sudo|exec|nohup|uv|pip3?|conda|apt|docker|kubectl"
    r"|helm|from|import|def|class|with|return|raise|assert|bind|save) "
)
_INDENTED = re.compile(r"^(?:(?: {2}|\t).*+\n*+)++", re.MULTILINE)
_DIRECTIVE_OPTION = re.compile(r"^[ \t]++(?::[\w-]++:|\.\. [\w-]++::).*", re.MULTILINE)


def is_prose(line: str) -> bool:
    if _LABEL.fullmatch(line):
        return True
    return bool(_SENTENCE.match(line)) and not _CODE.match(line) and not (line[0].islower() and " --" in line)


def is_logged(line: str) -> bool:
    return bool(_LOG_PREFIX.match(line)) or (
        not line.startswith((" ", "\t", "#")) and has_time_or_level(line) and looks_like_log(line)
    )


def code_pieces(document: Document) -> list[Document]:
    """The runs of lines between the sentences and log lines."""
    lines = document.text.split("\n")
    other = [is_prose(line) or is_logged(line) for line in lines]
    if not any(other):
        return [replace(document, text=textwrap.dedent(document.text))]
    pieces = []
    for is_other, run in groupby(range(len(lines)), other.__getitem__):
        numbers = list(run)
        text = "\n".join(lines[each].strip("`") if lines[each].startswith("`") else lines[each] for each in numbers)
        if not is_other and text.strip():
            pieces.append(replace(document, text=textwrap.dedent(text), first_line=document.first_line + numbers[0]))
    return pieces


def indented_blocks(document: Document) -> list[Document]:
    """The code of a guide that has no fences, as in reStructuredText."""
    blocks = []
    for match in _INDENTED.finditer(document.text):
        text = textwrap.dedent(_DIRECTIVE_OPTION.sub("", match[0]))
        if "`" not in text and not is_prose(text.lstrip().partition("\n")[0]):
            blocks.append(replace(document, text=text, first_line=document.origin(match.start()).line or 1))
    return blocks
