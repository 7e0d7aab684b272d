"""The families by name."""

from __future__ import annotations

import difflib

from pyrocount.families import (
    gamma,
    inverse_gaussian,
    nb1,
    nb2,
    normal,
    poisson,
    scaled_poisson,
    tweedie,
)
from pyrocount.families.base import Family
from pyrocount.families.modifier import Modifier
from pyrocount.families.zero_inflated import SHORT_NAMES, ZeroInflated

BASES: tuple[Family, ...] = (
    poisson.Poisson(),
    nb2.NB2(),
    nb1.NB1(),
    tweedie.Tweedie(),
    gamma.Gamma(),
    inverse_gaussian.InverseGaussian(),
)
"""The families of the GLM, before any modifier."""

GATES: tuple[type[Modifier], ...] = (ZeroInflated,)
"""The modifiers whose prefix a GLM's ``family`` may have."""

_MODIFIERS = GATES
_PLAIN = {f.name: f for f in (*BASES, normal.Normal(), scaled_poisson.ScaledPoisson())}
_LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


def named(name: str) -> Family:
    """Any family, from its ``name``. This is how a formula is told which it is for."""
    name = _LONG_NAMES.get(name, name)
    for modifier in _MODIFIERS:
        if name.startswith(modifier.prefix):
            return modifier(named(name.removeprefix(modifier.prefix)))
    return _PLAIN[name]


ALL_FAMILIES = {f.name: f for f in (*BASES, *[gate(base) for gate in GATES for base in BASES])}
"""Every value of a GLM's ``family``."""

FAMILIES = {
    name: ALL_FAMILIES[name]
    for name in ("poisson", "nb2", "zip", "zinb", "tweedie", "gamma", "inverse_gaussian")
}
"""Those that the GLM takes."""


def get_family(name: str) -> Family:
    """The family that a user names.

    Example:
        >>> list(get_family("zinb").parameters)
        ['concentration', 'gate']
    """
    if isinstance(name, str) and (short := SHORT_NAMES.get(name, name)) in FAMILIES:
        return FAMILIES[short]
    close = difflib.get_close_matches(str(name).lower(), FAMILIES, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(
        f"Unknown family {name!r}.{hint} The families are {', '.join(f.name for f in BASES)}. "
        f"A prefix gives any of them a gate: {' or '.join(gate.prefix for gate in GATES)}."
    )
