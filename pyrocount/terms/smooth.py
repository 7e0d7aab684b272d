"""Penalised smooths with learned smoothness: ``s(x)``, ``s(x, y)`` and ``te(x, y)``."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
from scipy import sparse
from torch import Tensor

from pyrocount.design import Bar, Call, DesignMatrix, Evaluator, Frame, Grouping, Node, learn_states
from pyrocount.design.evaluate import IN_PREDICTION
from pyrocount.design.formula import parse_formula
from pyrocount.design.functions import CONSTANTS
from pyrocount.design.gather import Gather, total
from pyrocount.design.syntax import Scope
from pyrocount.terms import overlap, smooth_bases
from pyrocount.terms.base import Columns, Term
from pyrocount.terms.default_prior import EFFECT_SD
from pyrocount.terms.fields import Scaled, standard_normal
from pyrocount.terms.priors import POSITIVE, Priors, make
from pyrocount.terms.sites import in_units, real
from pyrocount.terms.smooth_bases import Basis
from pyrocount.terms.smooth_options import Margin, fail, read_margins

MAX_COLUMNS = 10_000

_CHUNK_ROWS = 4096
_IN_TRAINING = "A smooth needs numbers: convert it, or give a factor as by=."
_UNSEEN = "Each level has its own smooth, so leave these rows out or give them a known level."


@dataclass(frozen=True, eq=False)
class Smooth(Term):
    """Straight columns with a wide prior, and curved ones that shrink as far as they are rough.

    A curved column's coefficient is normal, with precision Σ penalty / sd² over the margins.

    Attributes:
        text, constants: The call as written, and the names in it that are numbers.
        states: Of the transforms in its arguments.
        straight_parts: What the constant and the straight functions explain of each function.
        scales: The root mean square of what that leaves, on the training rows.
        groups: The levels of ``by``, if it is a factor.
        by_scale: Its root mean square, if it is a number.
    """

    text: str
    constants: list[str]
    states: dict[str, Any]
    bases: list[Basis]
    straight_parts: list[list[float]]
    scales: list[float]
    groups: dict[str, Any] | None
    by_scale: float

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        return isinstance(summand, Call) and summand.name in ("s", "te")

    @classmethod
    def learn(cls, summand: Any, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        margins, by = read_margins(summand), dict(summand.options).get("by")
        groups = None if by is None else _learn_groups(summand, by, frame, gather)
        nodes = [*summand.args, by] if by and not groups else summand.args
        states = learn_states(nodes, frame, gather)
        data = Evaluator(frame, states, _IN_TRAINING)
        x, by_scale = _points(data, summand.args), 1.0
        if by and not groups:
            squares = total(gather, np.square(data.values(by)).sum())
            by_scale = float(np.sqrt(squares / total(gather, len(x)))) or 1.0
        pairs = zip(margins, np.hsplit(x, len(margins)), strict=True)
        # Eigenvectors may differ between machines, so all the shards take those of the first.
        bases = gather([_learn_basis(summand, margin, own, gather) for margin, own in pairs])[0]
        parts, scales = gather(_standardize(bases, x, gather))[0]
        constants = [name for name in CONSTANTS if name not in frame.names]
        term = cls(prefix, summand.text, constants, states, bases, parts, scales, groups, by_scale)
        if (size := term._n_curves * term._penalties.shape[1]) > MAX_COLUMNS:
            fail(summand, f"{size:,} columns are above {MAX_COLUMNS:,}. Merge levels or lower k.")
        return [term]

    @cached_property
    def _call(self) -> Any:
        return parse_formula(f"~ {self.text}", True, Scope((), tuple(self.constants))).special[0]

    @property
    def _by(self) -> Node | None:
        return dict(self._call.options).get("by")

    @cached_property
    def _grouping(self) -> Grouping | None:
        return Grouping.from_dict(self.groups) if self.groups else None

    @property
    def _n_curves(self) -> int:
        return len(self._grouping.levels) if self._grouping else 1

    @property
    def _kept(self) -> slice:
        """Of the functions. The constant belongs to the intercept, unless a number scales it."""
        return slice(0 if self._by and not self.groups else 1, None)

    @cached_property
    def _penalties(self) -> np.ndarray:
        """(margin, column), scaled so that each sd is the root mean square of its margin's part."""
        penalties = smooth_bases.tensor_penalties(self.bases) / np.square(self.scales)
        for penalty in penalties:
            is_alone = (penalty > 0) & (np.count_nonzero(penalties, axis=0) == 1)
            penalty *= (1 / penalty[is_alone]).sum()
        return penalties[:, self._kept]

    @property
    def label(self) -> str:
        by = f":{self._by.label}" if self._by else ""
        return f"{self._call.name}({', '.join(node.label for node in self._call.args)}){by}"

    @property
    def data_columns(self) -> tuple[str, ...]:
        nodes = [*self._call.args, self._by] if self._by else self._call.args
        return tuple(dict.fromkeys(name for node in nodes for name in node.columns()))

    @property
    def levels(self) -> dict[str, list]:
        return self.groups["columns"] if self.groups else {}

    @property
    def effects(self) -> tuple[str, ...]:
        return (self.name("coef"),)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        has_several = self.groups or len(self.bases) > 1
        return {
            self.name("sd"): (self.name("penalty"),) if has_several else (),
            self.name("coef"): (self.name("basis"),),
        }

    @cached_property
    def coords(self) -> dict[str, list]:
        levels = [self._grouping.levels] if self._grouping else []
        margins = [[node.label for node in self._call.args]] if len(self.bases) > 1 else []
        coords = {self.name("basis"): _crossed(*levels, range(1, self._penalties.shape[1] + 1))}
        if levels or margins:
            coords[self.name("penalty")] = _crossed(*levels, *margins)
        return coords

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        data = Evaluator(frame, self.states, IN_PREDICTION)
        width = self._penalties.shape[1]
        values = np.empty((width, frame.n_rows))
        for rows, functions in _in_chunks(self.bases, _points(data, self._call.args)):
            straight = functions[:, _is_straight(self.bases)] @ self.straight_parts
            values[:, rows] = ((functions - straight) / self.scales)[:, self._kept].T
        shape = frame.n_rows, self._n_curves * width
        if self._grouping:
            codes = self._grouping.index(frame, advice=_UNSEEN).codes
            at = codes[:, None] * width + np.arange(width)
            entries = values.T.ravel(), at.ravel(), width * np.arange(frame.n_rows + 1)
            matrix = DesignMatrix.from_array(sparse.csr_array(entries, shape=shape))
        else:
            if self._by:
                values *= data.values(self._by) / self.by_scale
            matrix = DesignMatrix(shape, values, np.arange(width))
        return Columns({self.name("coef"): matrix})

    def ranges(self, frame: Frame) -> Iterator[tuple[str, float, float, np.ndarray]]:
        """For each argument that is not cyclic: a name, its training range, and its values."""
        data, nodes = Evaluator(frame, self.states, IN_PREDICTION), iter(self._call.args)
        for basis in self.bases:
            for low, high in zip(basis["low"], basis["high"], strict=True):
                node = next(nodes)
                if not basis["is_cyclic"]:
                    where = f"{node.label} in " * (len(self._call.args) > 1)
                    yield where + self.label, low, high, data.values(node)

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        sd, coef = self.name("sd"), self.name("coef")
        count = self._n_curves * len(self.bases) if self.dims[sd] else None
        text = f"Normal, with a curved part whose root mean square is {sd}"
        priors.derive(coef, text, sd)
        if priors.is_given(sd):
            priors.set(sd, priors.own(sd, POSITIVE, count))
        else:
            peak = max(priors.rows.gather(self._peak(columns.matrices[coef]))) or 1.0
            default = make(dist.Exponential, peak / EFFECT_SD)
            priors.set(sd, in_units(default, count, -np.log(peak)))
        # As for fixed terms, the columns are measured where the outcomes lie.
        rows, variance = priors.rows, np.ones(self.size)
        if rows.positives > 1:
            center, variance = overlap.moments(columns.matrices[coef], rows.outcomes, rows.gather)
            if not self.groups:  # a common centre would tie all the levels' curves together
                priors.centers[coef] = center
        variance = np.where(variance > overlap.DEPENDENT, np.minimum(variance, 1), 1)
        is_straight = np.tile(~self._penalties.any(0), self._n_curves)
        priors[coef] = real(is_straight * variance / EFFECT_SD**2)

    def _peak(self, matrix: DesignMatrix) -> float:
        """The curved part's largest prior sd at any row, if each sd is 1.

        In the tail of a skewed column it can be 100, where an sd of 1 would allow absurd rates.
        """
        precision = np.tile(self._penalties.sum(0), self._n_curves)
        variance = np.divide(1, precision, out=np.zeros(self.size), where=precision > 0)
        if matrix.sparse is not None:
            return float(np.sqrt(np.max(matrix.sparse.power(2) @ variance)))
        return float(np.sqrt(np.einsum("j,ji,ji->i", variance, matrix.dense, matrix.dense).max()))

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        name, coef = self.name("sd"), self.name("coef")
        sd = pyro.sample(name, priors[name])
        batch = sd.shape[: sd.ndim - len(self.dims[name])]
        weights = sd.square().reciprocal().reshape(*batch, self._n_curves, len(self.bases))
        precision = (weights @ real(self._penalties)).reshape(*batch, -1) + priors[coef]
        field = Scaled(standard_normal(self.size), precision.rsqrt())
        return {name: sd, coef: pyro.sample(coef, field)}


def _learn_groups(call: Call, by: Node, frame: Frame, gather: Gather) -> dict[str, Any] | None:
    """The levels of ``by``, or None if it is a number."""
    column = by.args[0] if by.kind == "C" else by
    if by.kind == "list" or not by.columns() or (by.kind == "C" and column.kind != "column"):
        fail(call, f"by={by.label} is not a column. Write by=f, or by=C(f) for numbered levels.")
    if by.kind != "C" and (by.kind != "column" or frame.kind(by.value) == "number"):
        return None
    verbatim = [column.value] if by.kind == "C" else []
    return Grouping.learn([column.value], frame, gather, verbatim).to_dict()


def _learn_basis(call: Call, margin: Margin, x: np.ndarray, gather: Gather) -> Basis:
    placed = smooth_bases.place(x, margin.size, margin.period, gather)
    knots, names = np.array(placed["knots"]), ", ".join(node.label for node in margin.nodes)
    if len(knots) < margin.size:
        advice = f"Use k={len(knots) + (margin.kind == 'cc')} or less."
        if len(knots) < len(margin.nodes) + 2:
            advice = "Use a plain term or a factor."
        problem = f"{margin.size} basis functions need as many distinct values of {names}"
        fail(call, f"{problem}, but there are {len(knots)}. {advice}")
    if np.linalg.matrix_rank(knots - knots[0], rtol=1e-9) < len(margin.nodes):
        fail(call, f"the values of {names} lie on one line. Smooth one of them.")
    learn = smooth_bases.thin_plate if margin.kind == "tp" else smooth_bases.cubic
    return learn(placed, margin.size)


def _standardize(bases: list[Basis], x: np.ndarray, gather: Gather) -> tuple[list, list]:
    """Centre the straight functions, and take the curved ones less their regression on those."""
    is_straight = _is_straight(bases)
    sums = sum(f[:, is_straight].T @ f for _, f in _in_chunks(bases, x))
    products = total(gather, sums)
    parts = np.linalg.lstsq(products[:, is_straight], products)[0]
    parts[:, is_straight] = 0
    parts[0, 1:] += is_straight[1:] * products[0, 1:] / products[0, 0]
    squares = sum(np.square(f - f[:, is_straight] @ parts).sum(0) for _, f in _in_chunks(bases, x))
    scales = np.sqrt(total(gather, squares) / total(gather, len(x)))
    return parts.tolist(), np.where(scales > 0, scales, 1.0).tolist()


def _is_straight(bases: list[Basis]) -> np.ndarray:
    return smooth_bases.tensor_penalties(bases).sum(0) == 0


def _points(data: Evaluator, nodes: Sequence[Node]) -> np.ndarray:
    return np.column_stack([data.values(node) for node in nodes])


def _in_chunks(bases: list[Basis], x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    for start in range(0, len(x), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        yield rows, smooth_bases.tensor_product(bases, x[rows])


def _crossed(*parts: Sequence) -> list:
    if len(parts) == 1:
        return list(parts[0])
    return [":".join(map(str, labels)) for labels in itertools.product(*parts)]
