"""A line of a log that is being examined, with its place and its time."""

from functools import cached_property

from kvdoctor.inputs.logs.candidates import Candidate
from kvdoctor.model import LogLine, Origin
from kvdoctor.redaction.prompts import leaves_prompt_open, without_prompt
from kvdoctor.syntax.logs.lines import begins_record, clean
from kvdoctor.syntax.logs.times import time_in

LONGEST_TEXT = 400
_LONGEST_PROMPT_BYTES = 16 * 1024


class Record:
    def __init__(self, candidate: Candidate, source: str, near: float | None) -> None:
        """`near` is a time in the same log, for a date without a year."""
        raw, number, self.position, self.weight, self.above = candidate
        self._stamp, line = clean(raw)
        self.text = without_prompt(line)
        self.origin = Origin(source, number)
        self._near = near

    @cached_property
    def time(self) -> float | None:
        """Its collector's, or its own, or else that of the nearest line above that has one."""
        if (own := time_in(self._stamp or self.text, self._near)) is not None:
            return own
        times = (time_in(stamp or line, self._near) for stamp, line in self.above.lines())
        return next((each for each in times if each is not None), None)

    @cached_property
    def line(self) -> LogLine:
        return LogLine(self.origin, self.text[:LONGEST_TEXT], self.time, self.position)

    @property
    def is_in_prompt(self) -> bool:
        """Whether it is more of a user's text, whose line breaks a collector has unescaped."""
        if begins_record(self.text):
            return False
        header = next((line for _, line in self.above.lines(_LONGEST_PROMPT_BYTES) if begins_record(line)), "")
        return leaves_prompt_open(header)
