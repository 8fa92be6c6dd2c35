"""Times as people type them. One that names no zone is local."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser, tz

from kvdoctor.errors import KvdoctorError

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = rf"(\d{{1,9}}(?:\.\d+)?|an? |) ?({'|'.join(_UNITS)})(?![a-z])"
_AGO = re.compile(rf"(?:now ?- ?|-|(?:last|past) )?(?P<amounts>(?:{_AMOUNT}(?:,? (?:and )?)?){{1,5}}?)(?: ago)?")
_EPOCH = re.compile(r"\d{10}(?:\.\d+|\d{3})?")
_ZONE_NAME = re.compile(r" ([A-Za-z]{3,}(?:/[A-Za-z_-]{3,}){1,2})$")
_DAY_OR_MONTH_FIRST = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])(\d\d?)(?:\2\d{2,4}|(?<=/\d)|(?<=/\d\d))(?![\d:])")
_WORDS = {"midnight": "00:00", "noon": "12:00", "this morning": "today"}
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)", re.IGNORECASE)
_EVENING_HOUR, _MORNING_HOUR = 18, 8
_FORMS = "such as 2h, '90 min ago', 02:30, 'yesterday 22:00' or 2026-03-14T02:30Z"


def parse_span(since: str, until: str, now: float) -> tuple[float, float]:
    """A time of day alone is the latest one in the past for `since`, and the first after that for `until`."""
    start = _parse(since, "--since", now, None)
    end = min(now, _parse(until, "--until", now, start)) if until.strip() else now
    if start >= now:
        raise KvdoctorError(f"--since: {since!r} is not in the past")
    if start >= end:
        raise KvdoctorError(f"--until: {until!r} is not after --since")
    return start, end


def _parse(typed: str, option: str, now: float, after: float | None) -> float:
    text = " ".join(typed.split())
    if text.lower() == "now":
        return now
    if _EPOCH.fullmatch(text):
        return float(text) / (1000 if len(text) == 13 and text.isdecimal() else 1)
    try:
        if len(text) > 80 or re.fullmatch(r"[\d.]{0,7}", text):
            raise ValueError(text)
        if ago := _AGO.fullmatch(text.lower()):
            amounts = re.findall(_AMOUNT, ago["amounts"].replace("and ", ""))
            return max(0, now - sum((float(n) if n[:1].isdigit() else 1) * _UNITS[unit] for n, unit in amounts))
        return _calendar_time(text, now, after)
    except KvdoctorError as error:
        raise KvdoctorError(f"{option}: {error}") from None
    except (ValueError, OverflowError, OSError):
        raise KvdoctorError(f"{option}: {typed[:80]!r} is not a time, {_FORMS}") from None


def _calendar_time(text: str, now: float, after: float | None) -> float:
    date = _DAY_OR_MONTH_FIRST.search(text)
    if date and int(date[1]) != int(date[3]) and max(int(date[1]), int(date[3])) <= 12:
        raise KvdoctorError(f"in {date[0]!r} either the day or the month could be first; write YYYY-MM-DD")
    text, zone = _without_zone_name(text)
    # dateutil reads UTC+2 as POSIX does, which is the opposite of what people mean.
    text = re.sub(r"(?:UTC|GMT) ?(?=[+-]\d)", "", text.upper())
    for word, meaning in _WORDS.items():
        text = text.replace(word.upper(), meaning.upper())
    day = re.search(r"\b(?:YESTERDAY|TODAY|LAST NIGHT)\b", text)
    rest = re.sub(r"\b(?:YESTERDAY|TODAY|LAST NIGHT|LAST)\b", "", text).strip(" ,")
    if day and day[0] == "LAST NIGHT":
        day, rest = None, rest or f"{_EVENING_HOUR if after is None else _MORNING_HOUR}:00"
        last_night = True
    else:
        last_night = False

    def read(default: datetime) -> datetime:
        return parser.parse(rest or "00:00", default=default, tzinfos=_zone_of)

    first, second = read(datetime(2000, 1, 1)), read(datetime(2004, 3, 8))  # What differs was not typed.
    zone = first.tzinfo or zone
    today = datetime.fromtimestamp(now, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    if day:
        return read(today - timedelta(days=day[0] == "YESTERDAY")).timestamp()
    if first.year == second.year:
        return first.replace(tzinfo=zone).timestamp()
    if first.month == second.month:
        this_year = read(today.replace(day=1))
        past = this_year.timestamp() <= now + (0 if after is None else 86400)
        return (this_year if past else this_year.replace(year=today.year - 1)).timestamp()
    if first.day == second.day and not _WEEKDAY.search(rest):
        raise ValueError(text)
    if last_night:
        return read(today - timedelta(days=first.hour >= 12)).timestamp()
    around = datetime.fromtimestamp(now if after is None else after, zone).replace(hour=0, minute=0, second=0)
    choices = [read(around.replace(microsecond=0) + timedelta(days=days)).timestamp() for days in range(-8, 9)]
    return max(t for t in choices if t <= now) if after is None else min(t for t in choices if t > after)


def _without_zone_name(text: str) -> tuple[str, tzinfo]:
    if not (name := _ZONE_NAME.search(text)):
        return text, tz.tzlocal()
    try:
        return text[: name.start()], ZoneInfo(name[1])
    except ZoneInfoNotFoundError:
        raise KvdoctorError(f"{name[1]} is not a known time zone") from None


def _zone_of(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return tz.tzoffset(None, offset)
    if name in ("UTC", "GMT", "Z"):
        return UTC
    if name and name not in (datetime(2001, month, 1, tzinfo=tz.tzlocal()).tzname() for month in (1, 7)):
        raise KvdoctorError(f"{name} can mean several zones; write an offset such as +02:00, or Europe/Berlin")
    return None
