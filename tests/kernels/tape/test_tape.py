"""What a tape promises beyond single operations: threads, fallbacks, limits and long vectors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.distributions import NegativeBinomial, Normal, Poisson

import pyrocount as pc
from pyrocount.inference.density import Density
from pyrocount.kernels.tape import Tape, graph, run_tape


def assert_equals_torch(density, function, point):
    value = function(x := torch.tensor(point, requires_grad=True))
    gradient = torch.autograd.grad(value, x)[0].numpy()
    found = density(point)
    assert found[0] == pytest.approx(value.item(), rel=1e-12)
    assert_allclose(found[1], gradient, rtol=0, atol=1e-12 * abs(gradient).max())


def traced_and_checked(function, size):
    example, point = np.random.default_rng(0).uniform(-1, 1, (2, size))
    density = Density.traced(function, example)
    assert_equals_torch(density, function, point)
    return density


def test_batches_shapes_and_constant_outputs():
    tape = Tape(lambda x, y: (x.T * y, torch.ones(2), x[:0]), np.zeros((2, 3)), 1.0)
    x, y = np.arange(24.0).reshape(4, 2, 3), np.arange(4.0)
    product, ones, empty = tape(x, y)
    assert_array_equal(product, x.mT * y[:, None, None])
    assert_array_equal(ones, np.ones((4, 2)))
    assert empty.shape == (4, 0, 3)
    with pytest.raises(ValueError, match=r"takes shapes \[\(2, 3\), \(\)\]"):
        tape(x, 1.0)


def test_numba_calls_a_tape_by_address():
    tape, out = Tape(lambda x: (x.log(), x.sum()), np.ones(2)), np.empty(3)
    call = numba.njit(lambda handle, x, out: run_tape(handle, x, out))
    assert call(tape.handle, np.array([1.0, np.e]), out)
    assert_allclose(out, [0, 1, 1 + np.e])
    assert not call(tape.handle, np.array([1.0, -1.0]), out)


def test_threads_share_a_tape():
    tape = Tape(lambda x: ((x.exp().cumsum(0) * x).sum(),), np.zeros(500))
    points = np.random.default_rng(0).normal(size=(4, 500, 500))
    with ThreadPoolExecutor(4) as pool:
        found = np.array([result[0] for result in pool.map(tape, points)])
    assert_array_equal(found, tape(points)[0])


def test_a_constant_is_taken_when_it_is_used():
    def function(x):
        scale = torch.ones(3, dtype=x.dtype)
        first = x * scale.mul_(2)
        return first, x * scale.mul_(2)

    assert_array_equal(Tape(function, np.zeros(3))(np.ones(3)), [[2] * 3, [4] * 3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum() if x[0] > 0 else -x.square().sum(),
        lambda x: x.sum() * (x[0].item() > 0),
        lambda x: x.sum() * (x.tolist()[0] > 0),
        lambda x: x.sum() * int(x.detach().numpy()[0] > 0),
        lambda x: x.sum() * (torch.tensor([x[0].detach()])[0] > 0),
        lambda x: x[x > 0].sum() + x[0] ** 2,
        lambda x: x.sum() * torch.equal(x, x.abs()),
    ],
)
def test_a_branch_is_never_frozen(function):
    density = Density.traced(function, np.ones(2))
    assert "runs in Python" in density.slow[0] and not density.thread_safe
    for point in [np.array([2.0, 3.0]), np.array([-2.0, 3.0])]:
        assert_equals_torch(density, function, point)


def test_a_missing_operation_calls_torch_alone():
    def function(x):
        torch.erfinv(x)  # unused, so not reported
        return (x.sort().values * torch.arange(5)).exp().sum()

    density = traced_and_checked(function, 5)
    assert density.thread_safe
    assert [reason.split("`")[1] for reason in density.slow] == ["scatter", "sort"]


def test_an_error_under_the_tape_reaches_the_caller():
    table = torch.arange(50.0, dtype=torch.float64)
    density = Density.traced(lambda x: table[x.long()].sum() + x.sum(), np.array([1.5]))
    with pytest.raises(IndexError):
        density(np.array([70.0]))
    assert density(np.array([2.5]))[0] == 4.5


def test_a_failed_check_is_outside_the_domain():
    rate = Density.traced(lambda x: Poisson(x).log_prob(torch.zeros(1)), np.ones(1))
    factor = Density.traced(lambda x: torch.linalg.cholesky(x.diag())[0, 0], np.ones(2))
    assert rate.slow == factor.slow == []
    assert rate.at([[2.0], [-2.0]])[0].tolist() == [-2, -np.inf]
    assert factor.at([[4.0, 1.0], [4.0, -1.0]])[0].tolist() == [2, -np.inf]


def test_a_density_calls_another():
    inner = Density.traced(lambda x: x.log().sum(), np.ones(2))
    outer = Density.traced(lambda x: inner.log_prob(x.view(2, 2) + 2).square().sum(), np.ones(4))
    assert outer.slow == []
    point = np.array([0.5, -1.0, 2.0, 3.0])
    assert_equals_torch(outer, lambda x: (x.view(2, 2) + 2).log().sum(1).square().sum(), point)
    assert outer(-3 * np.ones(4))[0] == -np.inf
    python = Density.from_python(lambda x: (x.sum(), np.ones(2)), 2)
    assert not Density.traced(python.log_prob, np.ones(2)).thread_safe


@pytest.mark.parametrize("rows", [300, 20_001])
@pytest.mark.parametrize("levels", [2, 10**9], ids=["factors", "numbers"])
def test_long_vectors_and_repeated_rows(rows, levels):
    rng = np.random.default_rng(0)
    X = torch.tensor(rng.integers(levels, size=(rows, 2)) / levels)
    group, y = torch.tensor(rng.integers(3, size=rows)), torch.tensor(rng.poisson(1, rows) * 1.0)

    def function(x):
        eta = X @ x[:2] + x[2:5][group]
        centred = eta.tanh() - eta.mean() + eta[5]
        mixture = Poisson(torch.stack([eta, centred]).exp()).log_prob(y).logsumexp(0)
        ours = pc.NegativeBinomial2(log_mean=centred, concentration=x[5].exp()).log_prob(y)
        theirs = NegativeBinomial(x[5].exp(), logits=eta).log_prob(y)
        steps = Normal(eta[:-1], 2).log_prob(eta[1:])
        return (mixture + ours).sum() + theirs @ X[:, 0] + steps.sum() + eta.flip(0) @ eta

    assert traced_and_checked(function, 6).slow == []


def test_scratch_memory_is_reused():
    def chain(x):
        for _ in range(50):
            x = x.sin().cumsum(0)
        return (x,)

    assert Tape(chain, np.zeros(1000)).scratch_size <= 3000


@pytest.mark.parametrize("limit", ["MAX_INSTRUCTIONS", "MAX_NUMBERS"])
def test_a_graph_too_large_is_refused(limit, monkeypatch):
    monkeypatch.setattr(graph, limit, 20)
    with pytest.raises(ValueError, match="too large to trace"):
        Tape(lambda x: tuple((x + i).sin() for i in range(30)), np.zeros(2))


def test_tracing_imports_neither_dynamo_nor_sympy():
    script = """
import sys, torch, pyrocount as pc
from pyrocount.kernels.tape import Tape
def function(x):
    value = pc.NegativeBinomial2(log_mean=x.requires_grad_(), concentration=2.0).log_prob(1.0)
    return torch.autograd.grad(value.sum(), x)
assert not Tape(function, torch.zeros(2)).slow
assert not {"sympy", "torch._dynamo"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sparse_constants_and_complex_numbers_call_torch_alone():
    matrix = torch.tensor([[0, 1, 2], [3, 0, 0.0]], dtype=torch.float64).to_sparse()

    def function(x):
        return (matrix @ x).square().sum() + torch.complex(x, x.flip(0)).exp().imag.sum()

    density = traced_and_checked(function, 3)
    assert density.thread_safe and density.slow
