"""Times, be they numbers or dates, as whole steps along a grid."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyrocount.design import Frame
from pyrocount.design.checks import listing
from pyrocount.design.frames import Level, recode, used_levels

MAX_STEPS = 10**9
_SLACK = 0.02  # of a step, so that months may be written 1969.083, 1969.167, ...
_DATE = re.compile(r"\d{4}(-\d\d|Q\d)")
_CALENDAR = ("months", "month ends", "days", "seconds")


class Clock(NamedTuple):
    """The times origin + k·step.

    Attributes:
        unit: ``""`` for numbers. For dates, the longest in which training's gaps were whole.

    Example:
        >>> Clock.learn("t", ["2020-01-31", "2020-02-29", "2020-06-30"], None).text
        '1 month'
    """

    unit: str
    origin: float
    step: float

    @classmethod
    def learn(cls, name: str, times: Sequence[Level], step: float | None) -> Clock:
        """Unless it is given, the step is the smallest gap."""
        for unit in _CALENDAR if any(isinstance(time, str) for time in times) else [""]:
            values = np.unique(_read(name, times, unit))
            if (abs(np.diff(values) - np.diff(values).round()) < 1e-9).all():
                break
        gaps = np.diff(values)
        gaps = gaps[gaps > 1e-12 * abs(values).max()]  # 0.1 + 0.2 is 0.3
        if not len(gaps):
            raise ValueError(
                f"Column {name!r} has only the time {times[0]!r}. Leave the time term out."
            )
        step = step or gaps.min()
        clock = cls(unit, float(values[0]), float(step))
        if count := (gaps / step).round().sum():  # the whole span shows the step more exactly
            refined = cls(unit, clock.origin, float(gaps.sum() / count))
            clock = refined if refined._place(values)[1].all() else clock
        return clock

    @property
    def text(self) -> str:
        unit = self.unit.replace(" end", "")
        return f"{self.step:g} {unit[:-1] if self.step == 1 else unit}".strip()

    def steps(self, name: str, times: Sequence[Level]) -> np.ndarray:
        """Each time's k. One that is off the grid raises."""
        steps, on_grid = self._place(_read(name, times, self.unit))
        if not on_grid.all():
            off = [time for time, is_on in zip(times, on_grid, strict=True) if not is_on]
            raise ValueError(
                f"Column {name!r} has times that are not on a grid with steps of {self.text} from "
                f"the first training time: {listing(off, len(off))}. Round the times to a grid; or "
                f"if theirs is finer, give its step, as in ar1({name}, step=1); or use s({name})."
            )
        if abs(steps).max() > MAX_STEPS:
            raise ValueError(
                f"Column {name!r} has the time {times[int(abs(steps).argmax())]!r}, which is over "
                f"{MAX_STEPS:,} steps of {self.text} from the first. Correct or round the times."
            )
        return steps.astype(np.int64)

    def row_steps(self, name: str, frame: Frame) -> np.ndarray:
        coded = frame.coded(name)
        times = used_levels(coded)
        return self.steps(name, times)[recode(coded, {time: at for at, time in enumerate(times)})]

    def _place(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exact = (values - self.origin) / self.step
        return exact.round(), abs(exact - exact.round()) < _SLACK


def _read(name: str, times: Sequence[Level], unit: str) -> np.ndarray:
    """Months and days follow the wall clock, so that summer time moves no date off the grid."""
    if not unit:
        if texts := [time for time in times if isinstance(time, str)]:
            raise ValueError(
                f"Column {name!r} held numbers in training, but has {texts[0]!r}. Give it numbers."
            )
        return np.array(times, np.float64)
    dates = [_date(name, time) for time in times]
    if unit == "seconds":
        return np.array([date.timestamp() for date in dates])
    wall = pd.DatetimeIndex([date.tz_localize(None) for date in dates])
    days = ((wall - wall.normalize()) / pd.Timedelta(days=1)).to_numpy()
    if unit == "days":
        return days + [date.toordinal() for date in dates]
    days = days + wall.day - (wall.days_in_month if unit == "month ends" else 1)
    return np.asarray(12 * wall.year + wall.month + days / 31)


def _date(name: str, time: Level) -> pd.Timestamp:
    try:
        if isinstance(time, str) and _DATE.match(time):
            start = time.partition("/")[0]  # a week is written as start/end
            return pd.Period(start).start_time if "Q" in start else pd.Timestamp(start)
    except ValueError:
        pass
    raise ValueError(
        f"Column {name!r} must hold all numbers or all dates, as in training, but has {time!r}. "
        "Convert it, as with pd.to_numeric or pd.to_datetime."
    )
