"""What levels that training lacked add to a linear predictor."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyrocount.glm import Rows
from pyrocount.kernels.streams import generator
from pyrocount.results.blocks import check_size
from pyrocount.terms.base import Columns, Draws, Term


def _terms(rows: Rows) -> Iterator[tuple[str, Term, Columns]]:
    for parameter, predictor in rows.predictors.items():
        yield from ((parameter, term, own) for term, own in predictor.columns.items() if own.unseen)


def terms(rows: Rows) -> list[Term]:
    """Those for which the rows have unseen levels."""
    return [term for _, term, _ in _terms(rows)]


def _drawn(name: str) -> str:
    """The name under which :func:`draw` keeps a variable's unseen levels."""
    return f"{name} unseen"


def moments(rows: Rows, draws: Draws, run: slice) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each term with unseen levels: its parameter, and the mean and sd (row, draw) they add.

    Levels that have been drawn are known, and their sd is 0.
    """
    for parameter, term, own in _terms(rows):
        if _drawn(next(iter(own.unseen))) in draws:
            parts = (
                matrix.matmul_draws(draws[_drawn(name)].T, run.start, run.stop)
                for name, matrix in own.unseen.items()
            )
            yield parameter, sum(parts, np.zeros(())), np.zeros(())
        else:
            mean, sd = term.unseen_moments(own, draws, run)
            yield parameter, np.asarray(mean), sd


def draw(rows: Rows, draws: Draws, positions: np.ndarray, key: int) -> Draws:
    """The unseen levels' effects, each from a stream of its own.

    Args:
        positions: Where the draws lie among all those of the fit.
    """
    drawn: dict[str, np.ndarray] = {}
    for _, term, own in _terms(rows):
        advice = 'Pass fewer rows at a time, or group_effects="zero".'
        count = sum(matrix.shape[1] for matrix in own.unseen.values())
        check_size(f"new levels in {term.label}", count, len(positions), advice)

        def normals(level: object, name: str = term.effects[0]) -> np.ndarray:
            return generator(key, name, level).standard_normal(positions.max() + 1)[positions]

        drawn |= {_drawn(name): x for name, x in term.draw_unseen(own, draws, normals).items()}
    return drawn
