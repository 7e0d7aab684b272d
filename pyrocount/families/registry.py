"""The families by name."""

from __future__ import annotations

import difflib
import re

from pyrocount.families import (
    compois,
    gamma,
    inverse_gaussian,
    lognormal,
    nb1,
    nb2,
    normal,
    poisson,
    quasipoisson,
    scaled_poisson,
    tweedie,
)
from pyrocount.families.base import Family
from pyrocount.families.bounded import Censored, Truncated
from pyrocount.families.hurdle import Hurdle, ZeroTruncated
from pyrocount.families.modifier import Modifier
from pyrocount.families.zero_inflated import SHORT_NAMES, ZeroInflated

BASES: tuple[Family, ...] = (
    poisson.Poisson(),
    nb2.NB2(),
    nb1.NB1(),
    compois.ConwayMaxwellPoisson(),
    tweedie.Tweedie(),
    gamma.Gamma(),
    inverse_gaussian.InverseGaussian(),
    lognormal.LogNormal(),
)
"""The families of the GLM, before any modifier."""

GATES: tuple[type[Modifier], ...] = (ZeroInflated, Hurdle)
"""The modifiers whose prefix a GLM's ``family`` may have."""

_MODIFIERS: tuple[type[Modifier], ...] = (*GATES, ZeroTruncated, Truncated, Censored)
_QUASI = quasipoisson.QuasiPoisson()
_PLAIN = {f.name: f for f in (*BASES, _QUASI, normal.Normal(), scaled_poisson.ScaledPoisson())}
_LONG_NAMES = {short: long for long, short in SHORT_NAMES.items()}


def named(name: str) -> Family:
    """Any family, from its ``name``. This is how a formula is told which it is for."""
    name = _LONG_NAMES.get(name, name)
    for modifier in _MODIFIERS:
        if name.startswith(modifier.prefix):
            return modifier(named(name.removeprefix(modifier.prefix)))
    return _PLAIN[name]


FAMILIES = {f.name: f for f in (*BASES, *[gate(base) for gate in GATES for base in BASES], _QUASI)}
"""Every value of a GLM's ``family``."""


def get_family(name: str) -> Family:
    """The family that a user names.

    Example:
        >>> list(get_family("zinb").parameters)
        ['concentration', 'gate']
    """
    if isinstance(name, str) and (short := SHORT_NAMES.get(name, name)) in FAMILIES:
        return FAMILIES[short]
    if isinstance(name, str) and name in [gate.prefix + _QUASI.name for gate in GATES]:
        raise ValueError(
            f"family={name!r} has no meaning: a gate needs a probability of zero, and the "
            'quasi-Poisson has only a mean and a variance. For counts put the prefix on "nb1".'
        )
    bases = ", ".join(family.name for family in BASES)
    raise ValueError(
        f"Unknown family {name!r}.{_hint(str(name))} The families are {bases}, and "
        f"{_QUASI.name}. A prefix gives any but the last a gate: "
        f"{' or '.join(gate.prefix for gate in GATES)}."
    )


_SPELLINGS = {  # of glmmTMB, brms, mgcv, statsmodels and others
    r"^zero_?inflated_?|^zi_?": "zi_",
    r"^hurdle_?": "hurdle_",
    r"(nbinom|negative_?binomial|neg_?binomial|negbin)_?1$": "nb1",
    r"(nbinom|negative_?binomial|neg_?binomial|negbin|nb)_?2?$": "nb2",
    r"com_?poisson$|conway_?maxwell_?poisson$|cmp$": "compois",
    r"inverse_?gaussian$|invgauss$|wald$": "inverse_gaussian",
    r"^(quasi_?poisson|odp)$": "quasipoisson",
    r"log_?normal$": "lognormal",
    r"(tw|compound_?poisson)$": "tweedie",
}


def _hint(name: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    name, is_truncated = re.subn(r"^(zero_?)?truncated_?", "", name)
    for pattern, ours in _SPELLINGS.items():
        name = re.sub(pattern, ours, name)
    close = difflib.get_close_matches(SHORT_NAMES.get(name, name), FAMILIES, n=1)
    return (
        f" Did you mean {close[0]!r}{' with truncated=(0, None)' * is_truncated}?" if close else ""
    )
