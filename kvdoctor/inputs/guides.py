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
    # Services are called such things too, and so are their units, logs and files of variables.
    is_writing = is_document or PurePath(name).suffix in ("", ".txt") or name.startswith("readme")
    is_in_docs = is_document and "docs" in PurePath(document.folder).parts[-3:]
    is_named_so = (is_writing and bool(_GUIDE_NAME.search(name))) or is_in_docs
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


def quotes_log(document: Document) -> bool:
    return any(map(is_logged, document.text.split("\n")))
