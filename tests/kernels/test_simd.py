import math
import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from pyrocount.kernels import ops
from pyrocount.kernels.bridge import evaluate
from pyrocount.kernels.simd.launch import BLOCK, launch

EDGES = [0.0, -0.0, 1.0, -1.0, 5e-324, 1e-310, 1.7e308, 709.7, 710, -745, -800, math.inf, -math.inf]


def elementary(name, x):
    return getattr(ops, name)(x)


def mixed(x, y):
    return ops.exp(x * y) / ops.sqrt(x + y) + ops.log1p(x) * ops.polynomial(
        y, [1, 2, 3, 4, 5, 6, 7]
    )


def affine(x, a, b):
    return x * a + b


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_elementary_functions_match_the_c_library(name):
    rng = np.random.default_rng(0)
    wide = 10.0 ** rng.uniform(-300, 300, 20_000) * rng.choice([-1, 1], 20_000)
    x = np.concatenate([wide, rng.uniform(-2, 2, 20_000), rng.uniform(-750, 720, 20_000)])
    x = np.concatenate([x, EDGES, [math.nan]])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    ours = evaluate(elementary, name, torch.tensor(x))
    np.testing.assert_allclose(ours, expected, rtol=1e-15, atol=5e-324)


def test_jets_give_mixed_derivatives_of_any_order():
    keys = ((), (0,), (1,), (0, 0), (0, 1), (0, 1, 1), (1, 1, 1))
    ours = launch(mixed, [0.3, 0.7], keys, (), torch.float64)

    def truth(x, y):
        return mp.exp(x * y) / mp.sqrt(x + y) + mp.log1p(x) * mp.polyval([7, 6, 5, 4, 3, 2, 1], y)

    for key, value in zip(keys, ours, strict=True):
        expected = mp.diff(truth, (0.3, 0.7), (key.count(0), key.count(1)))
        assert value.item() == pytest.approx(float(expected), rel=1e-14)


def times(factor):
    return lambda x: x * factor


def test_closures_of_one_factory_have_their_own_loops_and_names():
    x, formulas = torch.ones(3), [times(2), times(3), lambda x: x * 4, lambda x: x * 5]
    assert [evaluate(f, x)[0] for f in formulas] == [2, 3, 4, 5]
    for f in formulas:
        ops.formula(f)
    graphs = [make_fx(traced(f))(x) for f in formulas]
    assert [graph(x)[0] for graph in graphs] == [2, 3, 4, 5]


def traced(formula):
    return lambda x: evaluate(formula, x)


def geometric(x, ratio):
    def step(k, state, x):
        return (state[0] * ratio + x,), k < 2

    return ops.iterate(step, 9, (0.0,), x)[0]


@pytest.mark.parametrize("keys", [((1,),), ((0,), (1,), (0, 1))])
def test_a_loop_keeps_the_derivative_of_what_its_step_closes_over(keys):
    expected = {(0,): 1 + 3 + 9, (1,): 2 * (1 + 2 * 3), (0, 1): 1 + 2 * 3}
    ours = launch(geometric, [2.0, 3.0], keys, (), torch.float64)
    assert [x.item() for x in ours] == [expected[key] for key in keys]


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(0,), (), (0,)],
        [(0, 300), (300,), ()],
        [(3, 0), (3, 1), ()],
        [(17,), (1,), (17,)],
        [(2 * BLOCK + 5,), (), (2 * BLOCK + 5,)],
        [(5, 3), (5, 1), (3,)],
        [(300,), (7, 1), (7, 300)],
        [(2, 1, BLOCK + 1), (3, 1), (BLOCK + 1,)],
    ],
)
def test_broadcasting_and_sums(shapes):
    args = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    for total in (False, True):
        ours, expected = evaluate(affine, *args, total=total), affine(*args)
        expected = expected.sum() if total else expected
        torch.testing.assert_close(ours, expected)
        weights = torch.rand_like(expected)
        grads = [torch.autograd.grad(x, args, weights) for x in (ours, expected)]
        torch.testing.assert_close(*grads)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16]
)
def test_every_dtype_and_stride_is_read(dtype):
    x = (torch.rand(300, 600) * 100).to(dtype)
    for view in (x, x.T, x[::2, ::2], x[:, 1:], x[:1].expand(4, 600), x[3, 4]):
        torch.testing.assert_close(evaluate(affine, view, 2.0, 1.0), view.float() * 2 + 1)


def test_sums_do_not_depend_on_the_thread_count():
    x, threads, sums = torch.randn(50_000, dtype=torch.float64), torch.get_num_threads(), []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        sums.append(evaluate(affine, x, 2.0, 1.0, total=True).item())
    assert len(set(sums)) == 1


def test_import_is_light_and_changes_nothing_and_no_cache_folder_is_needed():
    script = """
import sys, pyro, torch
state = lambda: (torch.get_default_dtype(), torch.get_num_threads(), torch.get_rng_state().tolist(),
                 torch.distributions.Distribution._validate_args)
before = state()
import pyrocount
assert state() == before
assert not {"pandas", "arviz", "matplotlib", "nutpie"} & set(sys.modules)
print(pyrocount.Tweedie(1.0, 4.0, 1.5).log_prob(torch.zeros(10_000)).mean().item())
"""
    no_cache = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    output = subprocess.check_output([sys.executable, "-c", script], env=no_cache)
    assert float(output) == -0.5
