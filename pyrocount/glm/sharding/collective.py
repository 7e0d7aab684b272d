"""A GLM whose rows are spread over processes: its log likelihood is the sum of theirs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pyrocount.design import is_frame
from pyrocount.glm import fitting, quasi
from pyrocount.glm.defaults import choose_prior
from pyrocount.glm.learn import Arguments, learn_spec
from pyrocount.glm.likelihood import Likelihood, add_up
from pyrocount.glm.posterior import Posterior
from pyrocount.glm.rows import Rows
from pyrocount.glm.sharding.protocol import Shards, compare
from pyrocount.glm.spec import ModelSpec
from pyrocount.glm.template import Prior
from pyrocount.inference.density import Density
from pyrocount.inference.inference_data import InferenceData, from_datasets
from pyrocount.inference.settings import Settings

_OWN_SETTINGS = ("device", "progress")


class Shard:
    """What rank 0 may ask of one rank's rows."""

    def __init__(self, likelihood: Likelihood, rank: int) -> None:
        self.likelihood, self.rank = likelihood, rank

    def at(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        return self.likelihood.at(beta)

    def information(self, beta: np.ndarray, limit: int, concave: bool) -> sparse.csr_array:
        return self.likelihood.information(beta, limit, concave)

    def pearson(self, beta: np.ndarray) -> float:
        return self.likelihood.pearson(beta)

    def value(self, beta: np.ndarray) -> float:
        return self.likelihood.value(beta)[0]

    def start_batches(self, share: float, anchor: np.ndarray, seed: int) -> None:
        """Each rank draws its share of a batch, from a random stream of its own."""
        size = max(round(share * self.likelihood.n_rows), 1)
        own = np.random.SeedSequence([seed, self.rank]).generate_state(1)[0]
        self.batch = self.likelihood.minibatch(size, anchor, int(own))


class ShardedLikelihood(Likelihood):
    """The likelihood of all the rows. Every rank makes one, and only rank 0 evaluates it."""

    def __init__(self, likelihood: Likelihood, shards: Shards) -> None:
        for name in ("shifts", "starts", "size", "numeric_columns"):
            setattr(self, name, getattr(likelihood, name))
        self.shards, self.n_rows = shards, sum(shards.gather(likelihood.n_rows))

    def at(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        return add_up(self.shards.ask("at", beta))

    @cached_property
    def density(self) -> Density:
        return Density.from_python(self.at, self.size)

    @cached_property
    def value(self) -> Density:
        return Density.from_python(
            lambda beta: (sum(self.shards.ask("value", beta)), np.zeros(self.size)), self.size
        )

    def information(self, beta: np.ndarray, limit: int, concave: bool = False) -> sparse.csr_array:
        first, *others = self.shards.ask("information", beta, limit, concave)
        return sum(others, first)

    def pearson(self, beta: np.ndarray) -> float:
        return sum(self.shards.ask("pearson", beta))

    def minibatch(self, batch_size: int, anchor: np.ndarray, seed: int) -> Density:
        self.shards.ask("start_batches", batch_size / self.n_rows, anchor, seed)
        return Density.from_python(lambda beta: add_up(self.shards.ask("batch", beta)), self.size)


def learn(
    arguments: Arguments, priors: Mapping[str, Any] | None, shards: Shards
) -> tuple[ModelSpec, Rows, Prior]:
    """This rank's rows, with the spec and priors that all the rows give."""
    formula, data, _, family, parameters, inputs, *_ = arguments
    # First what decides the rounds to come, then what they have made of the other arguments.
    steps = {name: x if isinstance(x, str | None) else "a number" for name, x in parameters.items()}
    steps |= {role: x if isinstance(x, str | None) else "an array" for role, x in inputs.items()}
    shards.agree(
        {"formula": formula, "family": family, "data being a frame": is_frame(data)} | steps
    )
    spec, rows = learn_spec(arguments, shards.gather)
    bases = {name: f.base for p in spec.predictors.values() for name, f in p.design.factors.items()}
    is_sparse = any(x.sparse is not None for x in rows.predictors["mean"].matrices.values())
    shards.agree({"reference": bases, "X being sparse": is_sparse} | spec.fixed)
    shards.agree({"the bounds": spec.bounds})
    prior = choose_prior(spec, rows, priors, shards.gather)
    for texts in itertools.zip_longest(*shards.gather(prior.sites.lines)):
        compare([{"priors": text} for text in texts])
    if quasi.is_needed(spec):
        own = fitting.build_likelihood(spec, rows, prior)
        whole = ShardedLikelihood(own, shards)
        dispersion = shards.lead(
            lambda: quasi.pearson_dispersion(spec, prior, whole), Shard(own, shards.rank)
        )
        spec = replace(spec, fixed={"dispersion": dispersion})
    return spec, rows, prior


def fit(
    spec: ModelSpec,
    rows: Rows,
    prior: Prior,
    settings: Settings,
    shards: Shards,
) -> tuple[InferenceData, list[str]]:
    """On every rank, what :func:`.fitting.fit` gives for all the rows, less the outcomes."""
    shared = vars(settings)
    shards.agree({name: value for name, value in shared.items() if name not in _OWN_SETTINGS})
    own = fitting.build_likelihood(spec, rows, prior, settings.device)
    whole = ShardedLikelihood(own, shards)
    groups, problems = shards.lead(
        lambda: fitting.draw(Posterior(spec, prior, whole), settings),
        Shard(own, shards.rank),
    )
    groups["posterior"].attrs |= {"shards": shards.size, "rows": sum(shards.gather(len(rows)))}
    return from_datasets(groups), problems
