"""The distribution of a model's rows, from its linear predictors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pyrocount.distributions.base import FamilyDistribution
from pyrocount.families import Family, named


class RowDistribution(FamilyDistribution):
    """Any family's distribution, unchecked.

    Args:
        linear: By name, the mean and the parameters on the link scale, as
            :meth:`.Family.expose` gives them; and the bounds, which may be None.
        unexposed: True in the rows whose outcome is surely 0, if there are any. Their entries in
            ``linear`` must be valid all the same: expose them as for one unit.
    """

    def __init__(
        self, family: Family, linear: Mapping[str, Any], unexposed: Tensor | None = None
    ) -> None:
        self._arguments = list(family.from_links(*[linear[name] for name in family.inputs]))
        if unexposed is not None:
            family = named(f"zi_{family.name}")
            self._arguments += [unexposed, False]
        super().__init__(family, {}, validate_args=False)

    def _theta(self, held: Any = None) -> list[Any]:
        return self._arguments
