"""bym2, against dense pseudo-inverses."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pyro import poutine
from scipy import linalg, stats

from pyrocount import GLM
from pyrocount.terms.graph import Graph
from pyrocount.terms.sites import real

# Two components and the island g. Area z has no rows.
GRAPH = {"a": "bc", "b": "acd", "c": "abd", "d": "bcz", "z": "d", "e": "f", "f": "e", "g": ""}
GRAPH = {area: list(neighbours) for area, neighbours in GRAPH.items()}
DATA = pd.DataFrame({"area": list("gfedcba"), "y": [3, 9, 8, 40, 22, 20, 7]})
PAIRS = pd.DataFrame([(a, b) for a in GRAPH for b in GRAPH[a] or [a]], columns=["from", "to"])


def model(graph=GRAPH):
    return GLM("y ~ bym2(area)", DATA, graphs={"area": graph})


def scaled_covariance(areas):
    adjacency = np.array([[b in GRAPH[a] for b in areas] for a in areas], float)
    covariance = np.linalg.pinv(np.diag(adjacency.sum(1)) - adjacency)
    return covariance / stats.gmean(covariance.diagonal())


def test_each_component_is_scaled_and_sums_to_zero_and_an_island_is_independent():
    glm, sd, share = model(), 0.7, 0.8
    term = glm.spec.terms[0]
    sample = poutine.condition(term.sample, {"area_sd": real(sd), "area_spatial": real(share)})
    prior = poutine.trace(sample).get_trace(glm.prior.sites).nodes["area_field"]["fn"]
    root = prior.from_raw(torch.eye(prior.event_shape[0]).double())
    structured = linalg.block_diag(scaled_covariance("abcdz"), scaled_covariance("ef"), 1)
    effects = root[:, [term.areas.index(area) for area in "abcdzefg"]]
    expected = sd**2 * ((1 - share) * np.eye(8) + share * structured)
    assert_allclose(effects.T @ effects, expected, atol=1e-12)
    density = stats.multivariate_normal(cov=root.T @ root).logpdf(root.sum(0))
    assert prior.log_prob(root.sum(0)).item() == pytest.approx(density, rel=1e-10)


def test_the_scaling_of_a_lattice_follows_from_its_eigenvectors():
    side = 9
    at, waves = np.arange(side**2).reshape(side, side), np.pi * np.arange(side) / side
    edges = [np.r_[at[1:].flat, at[:, 1:].flat], np.r_[at[:-1].flat, at[:, :-1].flat]]
    squares = np.cos(np.outer(np.arange(side) + 0.5, waves)) ** 2
    squares /= squares.sum(0)
    eigenvalues = 4 - 2 * np.add.outer(np.cos(waves), np.cos(waves))
    eigenvalues[0, 0] = np.inf
    expected = stats.gmean(squares @ (1 / eigenvalues) @ squares.T, axis=None)
    assert Graph(side**2, edges).scaling() == pytest.approx([expected], rel=1e-12)


@pytest.mark.parametrize("graph", [PAIRS, PAIRS[PAIRS["from"] <= PAIRS.to], pd.Series(GRAPH)])
def test_every_form_of_a_graph_is_the_same(graph):
    assert model(graph).spec.to_dict() == model().spec.to_dict()


def test_only_the_areas_of_the_graph_can_be_predicted():
    spec = model().spec
    matrix = spec.rows({"area": "z"}).predictors["mean"].matrix.toarray()
    assert spec.coords["area_level"][matrix.argmax()] == "z"
    with pytest.raises(ValueError, match=r"'q'.*Add it to the graph"):
        spec.rows({"area": "q"}, group_effects="new")


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        (None, r"bym2\(area\) needs graphs="),
        (PAIRS, "graphs must be a dict"),
        ({"area": GRAPH, "zone": GRAPH}, r"no formula has bym2\(zone\)"),
        ({"area": GRAPH | {"g": ["a"]}}, "not symmetric: 'g' has the neighbour 'a'"),
        ({"area": PAIRS[1:]}, "not symmetric: 'b' has the neighbour 'a'.*only once"),
        ({"area": PAIRS[:-1]}, "lacks 'g', of column 'area'.*island"),
        ({"area": GRAPH | {"g": ["q"]}}, "lacks 'q', which it names"),
        ({"area": GRAPH | {"g": "a b"}}, "must be a list of neighbours, not 'a b'"),
        ({"area": dict.fromkeys(GRAPH, ())}, r"Use \(1\|area\)"),
        ({"area": np.eye(7)}, "frame of pairs with two columns, not ndarray"),
    ],
)
def test_bad_graphs_are_refused(graphs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GLM("y ~ bym2(area)", DATA, graphs=graphs)
