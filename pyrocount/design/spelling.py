"""What the text of a level may stand for: another level, a number, a time or a missing value."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

Level = str | int | float | bool

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ Tt](\d\d:\d\d:\d\d)(\.\d+)?([+-]\d\d:\d\d)?)?")
_WHOLE = re.compile(r"0*(\d+?)(?:\.0+)?")
_BLANK = re.compile(r"|#(n/a|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!|error!|#+)")
_MISSING = {"NA", "N/A", "n/a", "nan", "NaN", "NaT", "<NA>", "NULL", "null", "\\N"}
_NO_NUMBER = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_CURRENCY = r"(?:[$€£¥₹%]|eur|usd|gbp|chf|kr\.?)?"
_NUMBER = re.compile(rf"[-+(]?{_CURRENCY} ?[-+]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?{_CURRENCY}\)?")
_TYPOGRAPHIC = {
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u2018\u2019"), "'"),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"), ""),
}


def plain(level: Level) -> str:
    """A level's text without its case, spare spaces, invisible characters and Unicode form."""
    text = str(level)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHIC)
    return " ".join(text.casefold().split())


def _gist(level: Level) -> str:
    text = plain(level)
    if not text[:1].isdigit() or len(text) > 60:
        return text
    if time := _TIME.fullmatch(text):
        return f"{time[1]} {time[2] or '00:00:00'}{time[3] or ''}"
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def look_alikes(levels: Iterable[Level], known: Iterable[Level] = ()) -> tuple[Level, Level] | None:
    """The first of `levels` that may be another spelling of an earlier or known one, and that."""
    seen = {_gist(level): level for level in known}
    for level in levels:
        if (twin := seen.setdefault(_gist(level), level)) != level:
            return level, twin
    return None


def is_blank(level: Level) -> bool:
    """Whether it is an empty cell, or a spreadsheet's error."""
    return isinstance(level, str) and bool(_BLANK.fullmatch(plain(level)))


def missing_marks(levels: Sequence[Level]) -> list[Level]:
    """Those that programs write for a missing value. Among two-letter codes, NA is one of them."""
    marks = [level for level in levels if str(level).strip() in _MISSING]
    if "NA" in marks and sum(bool(re.fullmatch("[A-Z]{2}", str(x))) for x in levels) > 1:
        marks.remove("NA")
    return marks


def is_number(level: Level) -> bool:
    """Whether a person would read it as a number, in any locale."""
    return bool(_NUMBER.fullmatch(plain(level)[:60]))


def mostly_numbers(levels: Sequence[Level]) -> bool:
    """Whether these are numbers with a few stray cells, rather than bands (3+) or codes (4A)."""
    words = [word for word in map(plain, levels) if word not in _NO_NUMBER]
    stray = [word for word in words if not is_number(word)]
    has_bands = any(character.isdigit() for word in stray for character in word)
    return len(stray) < (0.1 if has_bands else 0.5) * len(words)


def zone(level: Level) -> str | None:
    """A time's offset from UTC: empty if it has none, and None if the level is no time."""
    time = _TIME.fullmatch(level) if isinstance(level, str) else None
    return None if time is None else time[4] or ""


def instant(level: Level) -> Level:
    """One spelling for each time: a date is its midnight, and a zoned time is in UTC."""
    time = _TIME.fullmatch(level) if isinstance(level, str) else None
    if time is None:
        return level
    day, clock, fraction, offset = time.groups("")
    if not offset:
        return f"{day} {clock or '00:00:00'}{fraction}"
    utc = datetime.fromisoformat(f"{day} {clock}{offset}").astimezone(UTC)
    return f"{utc:%Y-%m-%d %H:%M:%S}{fraction}+00:00"
