"""Every distribution against its oracle, in every way that torch can run it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.data import DataLoader

from tests.distributions.cases import CASES, every_case, over

Q = [0.03125, 0.375, 0.5, 0.875, 0.9990234375]


def log_density(case):
    return lambda y, *parameters: case.make(*parameters).log_prob(y)


def numerical_slopes(case, y):
    """Central differences of `log_prob`, whose values are checked against the oracle."""
    slopes = []
    for i, step in enumerate(1e-6 * torch.eye(len(case.parameters), dtype=torch.float64)):
        up, down = (torch.stack(case.tensors()) + sign * step for sign in (1, -1))
        slopes.append((case.make(*up).log_prob(y) - case.make(*down).log_prob(y)) / (2 * step[i]))
    return slopes


@every_case
def test_log_prob_cdf_and_icdf(case, path):
    dist, y, q = case.make(*case.tensors()), case.y(), torch.tensor(Q, dtype=torch.float64)
    assert_close(dist.log_prob(y), case.log_prob(y), rtol=1e-13, atol=1e-13)
    points = torch.cat([y, y + 0.3, -1 - y])
    tolerance = 1e-14
    cdf = dist.cdf(points)
    assert cdf.device == y.device
    np.testing.assert_allclose(cdf.cpu(), case.oracle.cdf(points.cpu().numpy()), 0, tolerance)
    quantiles, q = dist.icdf(q).cpu().numpy(), q.cpu().numpy()
    assert (case.oracle.cdf(quantiles) >= q - tolerance).all()
    assert (case.oracle.cdf(quantiles - (case.step or 1e-7)) < q).all()


@every_case
def test_without_float64(case, pure_float32):
    dist, y = case.make(), case.y(torch.float32)
    assert_close(dist.log_prob(y), case.log_prob(y), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(dist.cdf(y), case.oracle.cdf(y.double().numpy()), atol=1e-5)
    assert case.oracle.cdf(dist.icdf(0.875).item()) >= 0.875 - 1e-5
    assert dist.support.check(dist.sample((100,))).all()


@every_case
def test_first_and_second_derivatives(case, path):
    def function(*parameters):
        return case.make(*parameters).log_prob(case.y())

    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, case.tensors(grad=True), check_forward_ad=True, **options)
    assert gradgradcheck(function, case.tensors(grad=True), fast_mode=True)


@every_case
def test_torch_func(case, path):
    y, parameters, f = case.y(), case.tensors(), log_density(case)
    slopes, positions = numerical_slopes(case, y), tuple(range(1, 1 + len(parameters)))
    per_row = func.vmap(func.grad(f, positions), (0, *[None] * len(parameters)))(y, *parameters)
    assert_close(list(per_row), slopes, rtol=1e-6, atol=1e-6)
    ones = tuple(map(torch.ones_like, parameters))
    assert_close(
        func.jvp(lambda *x: f(y, *x), tuple(parameters), ones)[1], sum(slopes), rtol=1e-6, atol=1e-6
    )

    def total(x):
        return f(y, *x).sum()

    x = torch.stack(parameters)
    expected = torch.autograd.functional.hessian(total, x)
    assert_close(func.hessian(total)(x), expected)
    assert_close(func.jacfwd(func.jacfwd(total))(x), expected)


@every_case
def test_vmap_of_every_method(case):
    y, q, parameters = case.y(), torch.tensor(Q, dtype=torch.float64), case.tensors((2, 3))

    def methods(*parameters):
        dist = case.make(*parameters)
        return dist.log_prob(y[:, None]), dist.cdf(y[:, None]), dist.icdf(q[:, None])

    expected = [x.expand(3, 5, 2) for x in methods(*case.tensors())]
    assert_close(list(func.vmap(methods, in_dims=1)(*parameters)), expected)
    draws = func.vmap(lambda *x: case.make(*x).sample((50,)), randomness="different")(*parameters)
    assert draws.shape == (2, 50, 3)
    assert not torch.equal(draws[0], draws[1])


def compiled(backend):
    return lambda f, *_: torch.compile(f, fullgraph=True, backend=backend)


TRACERS = {
    "compile": compiled("aot_eager"),
    "make_fx": lambda f, *args: make_fx(f)(*args),
    "jit": lambda f, *args: torch.jit.trace(f, args, check_trace=False),
}


def check_traced(case, tracer):
    torch.compiler.reset()
    y, parameters = case.y(), case.tensors(grad=True)

    def value_and_slopes(y, *parameters):
        value = log_density(case)(y, *parameters)
        if tracer is TRACERS["make_fx"]:  # its graph is differentiated while it is recorded
            return value, *torch.autograd.grad(value.sum(), parameters)
        return (value,)

    elsewhere = [(0.875 * x).detach().requires_grad_() for x in parameters]
    value, *slopes = tracer(value_and_slopes, y.flip(0), *elsewhere)(y, *parameters)
    assert_close(value, case.log_prob(y))
    slopes = slopes or list(torch.autograd.grad(value.sum(), parameters))
    assert_close(slopes, [x.sum() for x in numerical_slopes(case, y)], rtol=1e-6, atol=1e-6)


@every_case
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")
def test_traced_graphs_follow_their_inputs(case, tracer):
    check_traced(case, TRACERS[tracer])


@over("nb2")
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")
def test_traced_tails_and_quantiles_follow_their_inputs(case, tracer, grad):
    def methods(y, *parameters):
        dist = case.make(*parameters)
        return dist.cdf(y), dist.icdf(1 / (2 + y))

    torch.compiler.reset()
    y, parameters = case.y(), case.tensors(grad=grad)
    elsewhere = [(0.5 * x).detach().requires_grad_(grad) for x in parameters]
    ours = TRACERS[tracer](methods, y.flip(0), *elsewhere)(y, *parameters)
    truth = case.oracle.cdf(y.numpy()), case.oracle.ppf(1 / (2 + y.numpy()))
    assert_close(ours, tuple(map(torch.tensor, truth)))


@over("tweedie")
def test_inductor(case):
    check_traced(case, compiled("inductor"))


@over("zinb", "tweedie")
def test_the_torch_ops_compile_into_one_graph(case, monkeypatch):
    monkeypatch.setattr("pyrocount.kernels.bridge.COMPILED_DEVICES", set())
    check_traced(case, compiled("eager"))


@every_case
def test_compiled_quantiles_and_draws(case):
    def methods(*parameters):
        dist = case.make(*parameters)
        return dist.cdf(case.y()), dist.icdf(0.75), dist.mean, dist.variance, dist.sample((9,))

    torch.compiler.reset()
    ours = torch.compile(methods, fullgraph=True, backend="aot_eager")(*case.tensors(grad=True))
    assert_close(ours[:4], methods(*case.tensors())[:4])
    assert case.make().support.check(ours[4]).all()


@over("nb2")
def test_transforms_inside_a_compiled_function(case):
    def slope(*parameters):
        return func.grad(lambda *x: case.make(*x).log_prob(case.y()).sum())(*parameters)

    ours = torch.compile(slope, fullgraph=True, backend="eager")(*case.tensors())
    assert_close(ours, numerical_slopes(case, case.y())[0].sum(), rtol=1e-6, atol=1e-6)


@over(*[name for name in CASES if name != "normal"])
def test_a_missing_gradient_raises(case):
    with pytest.raises(NotImplementedError, match="no gradient"):
        case.make(*case.tensors(grad=True)).icdf(0.5).backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no gradient"):
        duals = [forward_ad.make_dual(x, torch.ones_like(x)) for x in case.tensors()]
        case.make(*duals).icdf(0.5)


@every_case
def test_dtypes_and_autocast(case, path):
    y = case.y(torch.float32)
    assert case.make().log_prob(y.double()).dtype == torch.float64
    assert case.make(*case.tensors()).log_prob(y).dtype == torch.float64
    assert case.make().sample().dtype == case.make().mean.dtype == torch.float32
    halves = case.tensors(dtype=torch.bfloat16, grad=True)
    with torch.autocast(y.device.type, torch.bfloat16):
        value = case.make(*halves).log_prob(y)
    assert_close(value, case.make(*[x.float() for x in halves]).log_prob(y))
    assert torch.autograd.grad(value.sum(), halves)[0].isfinite()
    whole = y.ceil()
    for dtype in (torch.int64, torch.int16):
        assert_close(case.make().log_prob(whole.to(dtype)), case.log_prob(whole))


@every_case
def test_shapes(case, path):
    y, first, *rest = case.y(), case.tensors((3, 1))[0], *case.tensors()[1:]
    dist = case.make(first, *rest).expand((2, 3, 5))
    assert dist.batch_shape == dist.mean.shape == dist.variance.shape == (2, 3, 5)
    assert dist.sample((4,)).shape == (4, 2, 3, 5)
    assert dist.cdf(1.0).shape == dist.icdf(0.5).shape == (2, 3, 5)
    assert_close(dist.log_prob(y), case.log_prob(y).expand(2, 3, 5))
    assert_close(dist.to_event(1).log_prob(y), case.log_prob(y).sum().expand(2, 3))
    for name in dist.arg_constraints:
        assert getattr(dist, name).shape == (2, 3, 5)
    empty = case.make(*case.tensors((0,)))
    for result in (empty.log_prob(y[:0]), empty.sample(), empty.cdf(y[:0]), empty.icdf(0.5)):
        assert result.shape == (0,)
    with pytest.raises(ValueError, match=r"\(4,\).*\(2, 3, 5\)"):
        dist.log_prob(y[:4])
    with pytest.raises(ValueError, match="Cannot expand"):
        dist.expand((1, 3, 5))


@every_case
def test_copies(case):
    for clone in (copy.deepcopy(case.make()), pickle.loads(pickle.dumps(case.make()))):
        assert_close(clone.log_prob(case.y()), case.log_prob(case.y()))


def many_rows(case):
    return case.make().log_prob(case.y().repeat(4000))[:5], case.make().sample((20_000,)).mean()


@pytest.mark.parametrize("runner", ["threads", "forked workers"])
def test_concurrent_use(runner):
    cases = list(CASES.values())
    for case in cases:
        many_rows(case)  # the thread pool is in use before the fork
    if runner == "threads":
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(many_rows, cases))
    else:
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
        results = list(DataLoader(cases, batch_size=None, collate_fn=many_rows, **options))
    for case, (value, mean) in zip(cases, results, strict=True):
        assert_close(value, case.log_prob(case.y()))
        assert abs(mean - case.make().mean) < 6 * case.make().stddev / 20_000**0.5


@every_case
def test_shapes_on_the_meta_device(case):
    dist, y = case.make(*[x.to("meta") for x in case.tensors((5,))]), case.y().to("meta")
    for result in (dist.log_prob(y), dist.cdf(y), dist.icdf(0.5), dist.sample(), dist.variance):
        assert result.is_meta
        assert result.shape == (5,)
