"""The tape equals torch, in value and gradient, on each operation and on random graphs of them."""

import numpy as np
import pytest
import torch

from pyrocount.kernels.tape import Tape, blocking, recorder
from tests.kernels.tape.operations import FACTORS, OPERATIONS

SHAPES = [(1, 1, 1), (2, 3, 3), (1, 6, 6), (19, 2, 2)]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 30.0]


def with_gradient(names, wiring, rows=slice(None)):
    def function(a, b):
        pool = [a.requires_grad_()[rows], b.requires_grad_()[rows]]
        for name, picks in zip(names, wiring, strict=True):
            pool.append(OPERATIONS[name](*[pool[i] for i in picks]).double().expand(a.shape))
        weights = torch.arange(a.numel(), dtype=a.dtype).view(a.shape).sin() + 2
        total = (pool[-1] * (weights + pool[1])).sum() + 0.5 * pool[-2].sum() + a.sum()
        return pool[-1], *torch.autograd.grad(total, (a, b), materialize_grads=True)

    return function


def check(function, shape, rng, special):
    tape = Tape(function, *rng.normal(size=(2, *shape)))
    assert tape.slow == []
    points = rng.normal(size=(2 + 6 * special, 2, *shape))
    for point in points[2:].reshape(6 * special, points[0].size):
        chosen = rng.random(point.size) < rng.choice([0.1, 0.7])
        point[chosen] = rng.choice(SPECIAL, chosen.sum())
    for point in points:
        for found, expected in zip(tape(*point), function(*map(torch.tensor, point)), strict=True):
            scale = max(1, expected.detach().nan_to_num(0, 0, 0).abs().max().item())
            np.testing.assert_allclose(found, expected.detach(), rtol=0, atol=1e-12 * scale)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        check(with_gradient([name], [(0, 1)]), shape, rng, special=name not in FACTORS)


@pytest.mark.parametrize("seed", range(100))
def test_random_graph(seed, monkeypatch):
    """In some, the rows repeat, or short vectors are cut into blocks as long ones are."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(OPERATIONS), 4)
    wiring = [(i + 1, rng.integers(i + 1)) for i in range(len(names))]
    shape = [*SHAPES[1:], (70, 2, 2)][seed % 4]
    rows = torch.arange(70) % 3 if seed % 4 == 3 else slice(None)
    if seed % 3 == 0:
        monkeypatch.setattr(blocking, "_BLOCK", 8)
        monkeypatch.setattr(blocking, "_SHORTEST", 12)
    check(with_gradient(names, wiring, rows), shape, rng, special=True)


def test_every_rule_is_exercised(monkeypatch):
    used = set()

    class Watched(dict):
        def get(self, name):
            used.add(name)
            return super().get(name)

    monkeypatch.setattr(recorder, "RULES", Watched(recorder.RULES))
    for name in OPERATIONS:
        Tape(with_gradient([name], [(0, 1)]), *np.random.default_rng(0).normal(size=(2, 2, 3, 3)))
    assert used >= set(recorder.RULES)
