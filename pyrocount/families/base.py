"""What a family is."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

from pyrocount.families.parameters import MEAN, Parameter
from pyrocount.kernels.ops import Real, cases, epsilon, full, log, log1p, log_range, where
from pyrocount.numerics import portions
from pyrocount.numerics.portions import Portion, Split
from pyrocount.numerics.searches import lenient_level
from pyrocount.numerics.special import checked, is_nonnegative, is_positive, natural
from pyrocount.numerics.variates import Source

Values = Mapping[str, Any]


class Family:
    """An outcome's distribution, as formulas, and what a model must know of it. It has no state.

    The formulas take ``theta``: the parameters in order, each followed by a flag if it has a link
    form, as in ``(mean, is_log, concentration)``. Unless they say otherwise, it must be valid.

    Attributes:
        parameters: Those beside the mean, by name.
        bounds: The names of the columns of bounds that it needs.
        support: Its outcomes, bounds aside.
        is_count: Whether they are whole numbers.
        has_zeros: Whether 0 may have a mass.
        has_density: Whether ``log_prob`` is one. If not, it serves only to fit the mean.
        weights_repeat: Whether a weight counts identical rows. If not, it divides the dispersion.
        saturated_parameters: Those in the ``"saturated"`` part of :meth:`row`, if it has one.
        unit_parameters: Those that :meth:`exposure_powers` and :meth:`log_unit` read.
        deviance_parameter: The one that the deviance depends on, if any.
        power: The p in Var ∝ meanᵖ, where the family fixes it.
        has_smooth_quantiles: Whether :meth:`icdf` is a closed form, with derivatives.
        has_mode: Whether :meth:`mode` has a closed form.
        advice: For an outcome outside the support.
    """

    name: str
    mean_parameter: Parameter = MEAN
    parameters: Mapping[str, Parameter] = {}
    bounds: tuple[str, ...] = ()
    support: Any
    is_count = False
    has_zeros = True
    has_density = True
    weights_repeat = False
    saturated_parameters: tuple[str, ...] = ()
    unit_parameters: tuple[str, ...] = ()
    deviance_parameter: str | None = None
    power: int | None = None
    has_smooth_quantiles = False
    has_mode = True
    advice = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple:
        from pyrocount.families.registry import named  # which imports every family

        return named, (self.name,)

    def __repr__(self) -> str:
        return f"Family({self.name!r})"

    @property
    def outcome(self) -> str:
        """``"count"``, ``"nonnegative"`` or ``"positive"``."""
        return "count" if self.is_count else "nonnegative" if self.has_zeros else "positive"

    @property
    def all_parameters(self) -> dict[str, Parameter]:
        return {"mean": self.mean_parameter, **self.parameters}

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the parameters and bounds, in the order of ``theta``."""
        return ("mean", *self.parameters)

    def from_links(self, *linear: Real) -> tuple:
        """``theta``, from the inputs on the link scale."""
        theta: list[Any] = []
        for parameter, x in zip(self.all_parameters.values(), linear, strict=True):
            theta += [x, True] if parameter.link_form else [parameter.link.inverse(x)]
        return tuple(theta)

    # Exposure, weights and units

    def exposure_powers(self, values: Values) -> dict[str, Real]:
        """The power of the exposure that multiplies each parameter. All these have the log link."""
        return {"mean": 1.0}

    def shifts(self, values: Values, log_exposure: Real, log_weights: Real) -> dict[str, Real]:
        """What exposure and weights, either of which may be None, add on the link scale."""
        shifts = {}
        if log_exposure is not None:
            shifts = {name: x * log_exposure for name, x in self.exposure_powers(values).items()}
        if log_weights is not None and not self.weights_repeat:
            shifts["dispersion"] = shifts.get("dispersion", 0.0) - log_weights
        return shifts

    def expose(self, linear: Values, log_exposure: Real, log_weights: Real) -> dict[str, Real]:
        """The inputs on the link scale, with :meth:`shifts` added."""
        shifts = self.shifts(linear, log_exposure, log_weights)
        return {name: x + shifts[name] if name in shifts else x for name, x in linear.items()}

    def log_unit(self, name: str, values: Values, log_level: float, log_volume: float) -> Real:
        """The logarithm of the unit of a parameter other than the mean.

        Args:
            log_level: Of the mean outcome per unit of exposure.
            log_volume: Of the mean of weight × exposure.
        """
        return 0.0

    # The density

    def is_valid(self, *theta: Any) -> Real:
        rest, checks = iter(theta), []
        for parameter in self.all_parameters.values():
            value, on_link_scale = next(rest), bool(parameter.link_form) and next(rest)
            checks.append(parameter.domain_of(on_link_scale).check(value))
        return functools.reduce(operator.and_, checks)

    def is_possible(self, y: Real, *theta: Any) -> Real:
        """Whether y has a mass or a density above zero."""
        raise NotImplementedError

    def log_density(self, y: Real, *theta: Any) -> Real:
        """The log mass or density of a possible outcome."""
        raise NotImplementedError

    def log_prob(self, y: Real, *theta: Any) -> Real:
        """For any input: NaN for a parameter out of range, and −inf outside the support."""
        valid, possible = self.is_valid(*theta), self.is_possible(y, *theta)
        return checked(valid, possible, self.log_density, y, *theta)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        """A GLM row's log likelihood, up to a term in y alone that is 0 at y = 0.

        Args:
            part: ``"all"``; or, given ``saturated_parameters``, ``"saturated"`` and ``"rest"``,
                which add up to it. The first reads only those, and is 0 at y = 0.
            small: No count exceeds ``SMALL_COUNTS``, so a deviance's guard against cancellation,
                which is most of its cost, can go.
        """
        return self.log_density(y, *self.from_links(*linear))

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        """``shape`` is the value of the ``deviance_parameter``."""
        raise NotImplementedError

    def has_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        outcome = is_nonnegative(y) if self.has_zeros else is_positive(y)
        return outcome & is_nonnegative(mean, is_log)

    def deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        """The unit deviance, or NaN for input out of range."""
        valid = self.has_deviance(y, mean, is_log, shape)
        finite = valid & (is_positive(mean, is_log) | (y == 0))
        rest = where(valid, math.inf, math.nan)
        return 2 * cases(finite, self.half_deviance, rest, y, mean, is_log, shape)

    def overdispersion(self, linear: Values) -> Real | None:
        """1/r, if the masses above zero are in proportion to an NB2's with r and this ``mean``."""
        return None

    # Moments and tails

    def mean(self, *theta: Any) -> Real:
        return natural(*theta[:2])

    def variance(self, *theta: Any) -> Real:
        raise NotImplementedError

    def mode(self, *theta: Any) -> Real:
        """The likeliest outcome. A mass at zero outweighs any density."""
        raise NotImplementedError

    def whole(self, order: int, *theta: Any) -> Portion:
        """All of the distribution."""
        moments = [self.mean(*theta)] if order else []
        if order == 2:
            moments.append(self.variance(*theta) + moments[0] * moments[0])
        return full(theta[0], 0.0), *moments

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        """The portions at or below any y, and above it. With order 0 these are the log tails."""
        raise NotImplementedError

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        """log P(Y ≤ 0) and log P(Y > 0)."""
        below, above = self.split(full(theta[0], 0.0), 0, *theta)
        return below[0], above[0]

    def split_positive(self, y: Real, order: int, *theta: Any) -> Split:
        """:meth:`split` at y ≥ 0, without the mass at zero."""
        log_zero, log_positive = self.log_zero(*theta)
        zero = portions.at_point(log_zero, full(y, 0.0), order)
        split = self.split(y, order, *theta)
        positive = self.positive(order, log_positive, *theta)
        return portions.between((zero, positive), split), split[1]

    def positive(self, order: int, log_positive: Real, *theta: Any) -> Portion:
        """The portion above zero, given its mass."""
        moments = self.whole(order, *theta)[1:]
        return log_positive, *[x * portions.share(full(x, 0.0), log_positive) for x in moments]

    def before(self, y: Real, *theta: Any) -> Real:
        """A point so little below y that P(Y > point) is P(Y ≥ y)."""
        return y - (epsilon(y) * abs(where(y < math.inf, y, 0.0)) + math.exp(-log_range(y)))

    def after(self, y: Real, *theta: Any) -> Real:
        """No outcome above y is less than this."""
        return y

    # Quantiles and draws

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        """The smallest y whose cdf reaches the level that has these log masses on its two sides."""
        raise NotImplementedError

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        """The same, where ``below`` leaves out the mass at zero."""
        raise NotImplementedError

    def icdf(self, q: Real, eps: Real, tiny: Real, *theta: Any) -> Real:
        """The quantile of a probability that was held with precision ``eps``, down to ``tiny``."""
        lenient = lenient_level(q, eps, tiny)
        if self.support.is_discrete:
            return self.quantile(*lenient, *theta)
        y = self.quantile(log(q), log1p(-q), *theta)
        return where((y > 0) & (lenient[0] <= self.log_zero(*theta)[0]) & (q > 0), 0.0, y)

    def draw(self, random: Source, *theta: Any) -> Real:
        """By inversion, unless the family knows a quicker way."""
        u = random.uniform() * (1 - epsilon(theta[0])) + 0.5 * epsilon(theta[0])
        return self.quantile(log(u), log1p(-u), *theta)
