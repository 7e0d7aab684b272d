"""How a fit prints, in a terminal and in a notebook."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence

import pandas as pd
import xarray as xr

from pyrocount.glm import ModelSpec
from pyrocount.results import tables

_MOST_TERMS = 50
_METHODS = {
    "nuts": "NUTS",
    "svi": "SVI",
    "laplace": "Laplace approximation",
    "map": "the mode's Gaussian",
}


class Display:
    """A heading, a line for each fact, the summary without group effects, and the problems."""

    def __init__(
        self, spec: ModelSpec, posterior: xr.Dataset, rows: int | None, problems: Sequence[str]
    ) -> None:
        mean, attrs, sizes = spec.predictors["mean"], posterior.attrs, posterior.sizes
        counted = "not kept" if rows is None else f"{rows:,}"
        if "shards" in attrs:
            here = "" if rows is None else f"; {rows:,} of them here"
            counted = f"{attrs['rows']:,} in {attrs['shards']} shards{here}"
        formula, self.facts = spec.describe(counted)
        self.heading = f"Fit: {formula}"
        self.facts |= {
            f"levels of {t.label}": f"{len(t.coords[t.name('level')]):,}"
            for t in mean.special
            if t.is_grouping
        }
        method = _METHODS.get(attrs.get("method", ""), "given")
        self.facts["draws"] = f"{sizes['chain']} × {sizes['draw']:,}, {method}"
        if "robust" in attrs:
            self.facts["errors"] = attrs["robust"]
        if "pareto_k" in attrs:
            self.facts["draws"] += f" (Pareto k {attrs['pareto_k']:.2f})"
        self.problems = [f"Warning: {problem}" for problem in problems]

        names = [name for name in spec.dims if name not in spec.effects]
        shown = posterior.isel({spec.dims[n][0]: slice(_MOST_TERMS) for n in names if spec.dims[n]})
        table = tables.summary(spec, shown, names, False, 0.9)
        has_gaps = table[["mean", "sd"]].isna().any(axis=None)
        hidden = sum(tables.is_listed(spec, name).sum() for name in spec.dims) - len(table)
        self.note = "lower, upper: 90% interval."
        self.note += " nan: a few draws decide it; read the median." if has_gaps else ""
        self.note += f" summary() has {hidden:,} more rows." if hidden else ""
        self.table = _as_text(table if attrs.get("method") == "nuts" else table.iloc[:, :5])

    def text(self) -> str:
        facts = [f"  {name}: {value}" for name, value in self.facts.items()]
        problems = [textwrap.fill(problem, 100) for problem in self.problems]
        return "\n".join([self.heading, *facts, "", self.table.to_string(), self.note, *problems])

    def html(self) -> str:
        facts = "<br>".join(html.escape(f"{name}: {value}") for name, value in self.facts.items())
        problems = "".join(f"<p><b>{html.escape(problem)}</b></p>" for problem in self.problems)
        # The classes keep MathJax from reading dollar signs in a level's name.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.heading)}</b><br>'
            f"{facts}</p>{self.table.to_html(border=0)}<p>{self.note}</p>{problems}</div>"
        )


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Three decimals, or more for a row in small units."""
    rows = []
    for row in table.to_numpy():
        size = abs(row[[0, 3, 4]]).max()
        style = ".3f" if 0.1 <= size < 1e6 else ".5f" if 1e-3 <= size < 0.1 else ".2e"
        rows.append(list(map(format, row, [style] * 5 + [".0f", ".3f"])))
    return pd.DataFrame(rows, table.index.rename(None), table.columns)
