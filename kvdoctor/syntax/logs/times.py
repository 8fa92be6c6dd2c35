"""The times that loggers and collectors write, as Unix time. One that names no zone is taken to be in UTC."""

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_NAME = "|".join(_MONTHS)
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d)(?:[.,](\d+))?(?:(?: ?([+-])(\d\d):?(\d\d))\b)?")
_DATE = re.compile(
    r"(?:(?:(?P<year>\d{4})[-/]|\b)(?P<month>\d\d)[-/](?P<day>\d\d)"
    r"|\b[IWEF](?P<glog_year>\d{4})?(?P<glog_month>\d\d)(?P<glog_day>\d\d)"
    rf"|(?P<first_day>\d\d)[ /](?P<middle_name>{_NAME})[ /](?P<last_year>\d{{4}})"
    rf"|(?P<name>{_NAME}) +(?P<last_day>\d\d?)(?:, (?P<named_year>\d{{4}})(?: @)?)?)[T :]$"
)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_EPOCH = re.compile(r"\d{10}(?:\.\d+|(?:\d{3}){0,3})")
_FULL_DATE = re.compile(rb"(20(?<!\w20)\d\d)-(\d\d)-\d\d[T ]\d\d:")
_HEADER_CHARACTERS = 100
_DAY = 86400
_HALF_A_YEAR = 183 * _DAY


def time_in(line: str, near: float | None = None) -> float | None:
    """The first time in a line's header. A date without a year takes the one that puts it closest to `near`."""
    clock = _CLOCK.search(line, 0, _HEADER_CHARACTERS)
    if not clock:
        return None
    # Without a reference, it is the latest such date that is not in the future.
    reference = time.time() + _DAY - _HALF_A_YEAR if near is None else near
    midnight = _midnight(line[max(0, clock.start() - 16) : clock.start()], int(reference // _DAY))
    if midnight is None:
        return None
    hours, minutes, seconds, fraction, sign, zone_hours, zone_minutes = clock.groups()
    offset = int(f"{sign}1") * (int(zone_hours) * 3600 + int(zone_minutes) * 60) if sign else 0
    return midnight + int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction or 0}") - offset


def first_full_date(data: bytes) -> float | None:
    """A reference for the lines of the same log that leave out the year."""
    date = _FULL_DATE.search(data)
    return _day(int(date[1]), int(date[2]), 15) if date else None


def as_stamp(value: object) -> str:
    """A collector's time, as text or as a count of seconds to nanoseconds, in RFC 3339. Empty if it is neither."""
    text = str(value)
    if _RFC_3339.fullmatch(text):
        return text
    if _EPOCH.fullmatch(text):
        return f"{_clock(int(text[:10]))}.{text[10:].lstrip('.') or 0}Z"
    moment = time_in(text)
    return "" if moment is None else f"{datetime.fromtimestamp(max(moment, 0), UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def as_stamps(values: Sequence[object]) -> list[str]:
    texts = list(map(str, values))
    forms = set("\n".join(texts).encode(errors="replace").translate(_DIGITS_AS_ZERO).split(b"\n"))
    if all(not form or _RFC_3339.fullmatch(form.decode()) for form in forms):
        return texts
    stamps = {text: as_stamp(text) for text in dict.fromkeys(texts)}
    return [stamps[text] for text in texts]


@lru_cache(maxsize=16)
def _clock(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@lru_cache(maxsize=256)
def _midnight(text: str, near_day: int) -> float | None:
    date = _DATE.search(text)
    if not date:
        return None
    name = date["name"] or date["middle_name"]
    month = _MONTHS.index(name) + 1 if name else int(date["month"] or date["glog_month"])
    day = int(date["day"] or date["glog_day"] or date["first_day"] or date["last_day"])
    if year := date["year"] or date["glog_year"] or date["last_year"] or date["named_year"]:
        return _day(int(year), month, day)
    near_year = time.gmtime(near_day * _DAY).tm_year
    choices = filter(None, (_day(near_year + step, month, day) for step in (-1, 0, 1)))
    return min(choices, key=lambda midnight: abs(midnight - near_day * _DAY), default=None)


def _day(year: int, month: int, day: int) -> float | None:
    try:
        return datetime(year, month, day, tzinfo=UTC).timestamp() if 1970 <= year < 3000 else None
    except ValueError:
        return None
