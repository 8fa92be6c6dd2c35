"""Telling a guide, which shows what one could run and see, from a report of what happened."""

import re
from pathlib import PurePath

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.prose import is_logged

DOCUMENT_SUFFIXES = (".md", ".mdx", ".markdown", ".rst", ".adoc")
_GUIDE_NAME = re.compile(
    r"(?<![a-z])(?:readme|contributing|change(?:log|s)|faq|troubleshooting|guide|tutorial|runbook|how-?to|quick-?start)"
)
_REPORT_NAME = re.compile(r"(?<![a-z])(?:issue|bug|report|incident|post-?mortem|ticket|paste)(?![a-z])")
_REPORT_FORM = re.compile(
    r"^\W{0,9}(?:describe the bug|your current environment|(?:steps )?to reproduce|actual behaviou?r|what happened)",
    re.MULTILINE | re.IGNORECASE,
)
_SUPPOSING = re.compile(
    r"\b(?:if|when|whenever|should) (?:you|it|the [\w-]+) (?:ever |still )?"
    r"(?:see|get|hit|encounter|observe|notice|run into|say|show|print|report|fail)"
    r"|\byou(?:'ll| may| might| will| should)(?: \w+)? (?:see|get|encounter|hit)\b"
    r"|\b(?:example|sample) (?:output|log)|^#+ .*(?:troubleshoot|common (?:error|issue|problem)|known issue|faq)",
    re.MULTILINE | re.IGNORECASE,
)
_WRITER = re.compile(r"\bI(?:'\w+)? [a-z]|\b[Mm]y \w|\b(?:[Ww]e|[Oo]ur) .{0,80}(?:\?|crash|fail|die[sd]|got |saw )")


def is_guide(document: Document, prose: str, intake: Intake) -> bool:
    """`prose` is the text outside its fences."""
    name = document.filename.lower()
    is_document = name.endswith(DOCUMENT_SUFFIXES)
    is_named_so = _has_guide_name(PurePath(name)) or (is_document and "docs" in PurePath(document.folder).parts[-3:])
    if document.source in intake.in_repository and (is_document or is_named_so):
        return True
    if _REPORT_FORM.search(prose) or (_REPORT_NAME.search(name) and not is_named_so):
        return False
    has_log = quotes_log(document)
    # Error messages suppose things too, so only a document's sentences count when it holds a log.
    sentences = "\n".join(line for line in prose.split("\n") if not is_logged(line))
    supposes, tells = _SUPPOSING.search(sentences), _WRITER.search(sentences)
    if is_named_so:
        return bool(supposes) or not (has_log and tells)
    if supposes and not tells and (is_document or not has_log):
        return True
    stands_alone = len(intake.documents) == 1 or document.folder in intake.folders_with_logs
    return is_document and not (has_log or tells or stands_alone)


def _has_guide_name(name: PurePath) -> bool:
    """Services are called such things too, as in `faq-bot-pods.txt`. The last word says what the file is."""
    words = [*_GUIDE_NAME.finditer(name.stem)]
    if not words or name.stem.startswith("readme"):
        return bool(words)
    after = name.stem[words[-1].end() :]
    if name.suffix in DOCUMENT_SUFFIXES:
        return not _REPORT_NAME.search(re.split(r"[\W_]", after)[-1])
    return name.suffix in ("", ".txt") and after in ("", "s")


def quotes_log(document: Document) -> bool:
    return any(map(is_logged, document.text.split("\n")))
