"""Every loss with masks, weights, shapes and bad input, in every way that torch can run it."""

import copy
import io
import math
import warnings

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import pyrocount as pc
from tests.distributions.cases import Inflated, ThreeHalves


def poisson(y, mu):
    return special.xlogy(y, y / mu) - y + mu


def three_halves(y, mu):
    return 4 * (y**0.5 - mu**0.5) ** 2 / mu**0.5


LOSSES = {  # each takes a log mean
    "poisson": (pc.PoissonDevianceLoss(), poisson),
    "baker_cousins": (pc.PoissonLikelihoodRatioLoss(), lambda y, mu: 2 * poisson(y, mu)),
    "tweedie": (pc.TweedieLoss(0, "log"), lambda y, mu: (y - mu) ** 2 / 2),
    "compound": (pc.CompoundPoissonLoss(), three_halves),
    "gamma": (pc.GammaLoss(), lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu))),
    "inverse_gaussian": (pc.InverseGaussianLoss(), lambda y, mu: (y - mu) ** 2 / (y * mu**2)),
    "nb2_nll": (
        pc.NegativeBinomialNLLLoss(2.5, learn_theta=True, log_input=True),
        lambda y, mu: -stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + mu)),
    ),
    "zip_nll": (
        pc.ZeroInflatedPoissonNLLLoss(),
        lambda y, mu: -Inflated(stats.poisson(mu), 0.5).logpmf(y),
    ),
    "tweedie_nll": (
        pc.TweedieNLLLoss(1.5, 3.0, learn_dispersion=True),
        lambda y, mu: -ThreeHalves(mu, 3).logpdf(y),
    ),
}


class Problem:
    def __init__(self, name):
        self.name, self.loss = name, copy.deepcopy(LOSSES[name][0])
        self.eta = torch.tensor([[0.5], [-1.0], [2.0], [0.0]], requires_grad=True)
        self.y = torch.tensor([2.0, 1 if name in ("gamma", "inverse_gaussian") else 0, 9, 1])
        self.loss.to(self.y.device)
        arrays = self.y.cpu().double().numpy(), self.eta.detach().cpu().double().exp().numpy()[:, 0]
        self.expected = torch.tensor(LOSSES[name][1](*arrays), dtype=torch.float32)

    def y_pred(self, eta):
        return torch.cat([eta, torch.zeros_like(eta)], -1) if self.name == "zip_nll" else eta

    def __call__(self, eta, y, **rows):
        return self.loss(self.y_pred(eta), y, **rows)


@pytest.fixture(params=LOSSES)
def name(request):
    return request.param


def test_reductions_masks_and_weights(name, path):
    p = Problem(name)
    weights, mask = torch.tensor([1.0, 2, math.nan, 0.5]), torch.tensor([True, True, False, True])
    assert_close(p(p.eta, p.y), p.expected.mean())
    eta, y = p.eta.where(mask[:, None], math.nan), p.y.where(mask, math.nan)
    terms = (p.expected * weights).nan_to_num()
    assert_close(p(eta, y, mask=mask), p.expected[mask].mean())
    for reduction, expected in {
        "none": terms,
        "sum": terms.sum(),
        "mean": terms.sum() / 3.5,
    }.items():
        p.loss.reduction = reduction
        assert_close(value := p(eta, y, mask=mask, weights=weights), expected)
    slope, *others = torch.autograd.grad(value, [eta, *p.loss.parameters()])
    assert slope[2] == 0
    assert all(x.isfinite().all() for x in [slope, *others])
    assert p(eta, y, mask=torch.zeros_like(mask)) == p(eta[:0], y[:0]) == 0


def test_without_float64(name, pure_float32):
    p = Problem(name)
    assert_close(p(p.eta, p.y), p.expected.mean())


def test_offset_and_exposure(name, path):
    p, offset = Problem(name), torch.tensor([0.25, -1, 2, 0])
    assert_close(p(p.eta - offset[:, None], p.y, offset=offset), p.expected.mean())
    p.loss.reduction = "none"
    exposure, y = torch.tensor([1, 1, 0, 1]), p.y * torch.tensor([1, 1, 0, 1])
    assert_close(value := p(p.eta, y, exposure=exposure), p.expected * exposure)
    assert torch.autograd.grad(value.sum(), p.eta)[0].isfinite().all()
    if name.endswith("nll"):
        rows = {"offset": offset, "exposure": torch.tensor([0.5, 0, 3, 1])}
        dist = p.loss.distribution(p.y_pred(p.eta), **rows)
        assert_close(-dist.log_prob(p.y[:, None])[:, 0], p(p.eta, p.y, **rows))


def test_derivatives_and_torch_func(name, path):
    p = Problem(name)
    p.loss.double()
    eta, y = p.eta.detach().double().requires_grad_(), p.y.double()
    assert torch.autograd.gradcheck(lambda x: p(x, y), eta, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: p(x, y), eta)
    assert_close(func.vmap(func.grad(p))(eta, y), 4 * torch.autograd.grad(p(eta, y), eta)[0])
    assert_close(func.hessian(p)(eta, y), torch.autograd.functional.hessian(lambda x: p(x, y), eta))


def test_compile(name):
    p, mask = Problem(name), torch.tensor([True, True, False, True])
    torch.compiler.reset()
    compiled = torch.compile(p.loss, fullgraph=True, backend="aot_eager", dynamic=True)
    values = [f(p.y_pred(p.eta), p.y, mask=mask) for f in (compiled, p.loss)]
    assert_close(values[0], p.expected[mask].mean())
    assert_close(*[torch.autograd.grad(x, [p.eta, *p.loss.parameters()]) for x in values])


def test_half_precision_and_state_dict(name, path):
    p, buffer = Problem(name), io.BytesIO()
    p.loss.half()
    assert all(x.dtype == torch.float32 for x in p.loss.parameters())
    with torch.autocast(p.y.device.type, torch.bfloat16):
        assert_close(p(p.eta.bfloat16(), p.y.half()), p.expected.mean())
    for x in p.loss.parameters():
        x.data += 1
    torch.save(p.loss.state_dict(), buffer)
    fresh = Problem(name)
    fresh.loss.load_state_dict(torch.load(io.BytesIO(buffer.getvalue())))
    assert fresh(p.eta, p.y) == p(p.eta, p.y)


def test_bad_input(name, path):
    p, bad = Problem(name), torch.tensor([1, 1, -1, 1])
    for rows, y, message in [
        ({}, p.y[:3], r"\(4, \d\) does not match the target's \(3,\)"),
        ({}, p.y.expand(4, 4), "does not match"),
        ({}, p.y * bad.sqrt(), r"target must be .* nan at index \[2"),
        ({"weights": bad}, p.y, r"weights must be non-negative .* -1 at index \[2"),
        ({"weights": bad[:3]}, p.y, r"weights has shape \(3,\)"),
        ({"exposure": bad}, p.y, "exposure must be non-negative"),
        ({"exposure": bad + 1}, p.y, "target must be 0 where the exposure is 0, but is 9"),
        ({"offset": bad.sqrt()}, p.y, "offset must be"),
        ({"mask": bad}, p.y, "mask must be a boolean"),
    ]:
        with pytest.raises(ValueError, match=message):
            p(p.eta, y, **rows)
    assert p(p.eta * math.nan, p.y).isnan()  # for a gradient scaler to skip
    p.loss.validate_args = False
    assert p(p.eta, p.y * bad.sqrt()).isnan()


ONE = torch.ones(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: pc.TweedieLoss()(torch.zeros(400), 1 - 2.0 * (torch.arange(400) == 123)),
            r"-1 at index \[123\] \(1 of 400",
        ),
        (lambda: pc.GammaLoss()(ONE, 0 * ONE), "target must be positive"),
        (lambda: pc.NegativeBinomialNLLLoss()(ONE, ONE / 2), "integer.*exposure="),
        (lambda: pc.NegativeBinomialNLLLoss()(-ONE, ONE), "log_input=True"),
        (lambda: pc.TweedieLoss(link="identity")(-ONE, 0 * ONE), 'link="log"'),
        (lambda: pc.TweedieLoss(-1, link="identity")(0 * ONE, ONE), "positive"),
        (lambda: pc.TweedieNLLLoss(2, link="identity")(0 * ONE, ONE), "positive"),
        (lambda: pc.ZeroInflatedPoissonNLLLoss()(torch.ones(3), ONE), "even last dimension"),
        (lambda: pc.TweedieLoss(0.5), "p must be"),
        (lambda: pc.CompoundPoissonLoss(2), "between 1 and 2"),
        (lambda: pc.TweedieNLLLoss(2, learn_p=True), "inside p_bounds"),
        (lambda: pc.NegativeBinomialNLLLoss(1e-7, learn_theta=True), "above min_theta"),
        (lambda: pc.GammaLoss(link="inverse"), "link must be"),
        (lambda: pc.GammaLoss(reduction="avg"), "reduction must be"),
        (lambda: pc.tweedie_deviance(ONE, ONE, 0.5), "power must be"),
        (lambda: pc.tweedie_deviance(0 * ONE, ONE, 2.5), "y must be positive"),
        (lambda: pc.poisson_deviance(ONE, -ONE), "mean must be non-negative"),
        (lambda: pc.poisson_deviance(torch.ones(2), torch.ones(3)), r"\(2,\), \(3,\)"),
        (lambda: pc.nb2_deviance(ONE, ONE, 0), "concentration must be positive"),
    ],
)
def test_messages(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_learning_the_power_on_counts_warns_once():
    loss = pc.TweedieNLLLoss(learn_p=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pc.TweedieNLLLoss(learn_p=True)(ONE, ONE / 2)
        for y in (0 * ONE, ONE, ONE):
            loss(ONE, y)
    assert ["NB2" in str(w.message) for w in caught] == [True]


def test_a_retained_graph_gives_the_same_gradient_again():
    x = torch.zeros(3, 1, requires_grad=True)
    loss = pc.PoissonDevianceLoss(reduction="sum")(x.squeeze(-1), np.array([0, 1, 3]))
    for _ in range(3):
        loss.backward(retain_graph=True)
        assert x.grad.ravel().tolist() == [1, 0, -2]
        x.grad.data.zero_()


def test_a_compiled_step_may_return_a_quantile_and_reuse_a_tensor():
    loss, x = pc.NegativeBinomialNLLLoss(log_input=True), torch.zeros(4, requires_grad=True)

    def step(x, y):
        return loss(x, y, weights=y), loss.distribution(x).icdf(0.9)

    torch.compiler.reset()
    value, quantile = torch.compile(step, fullgraph=True, backend="aot_eager")(
        x, torch.full((4,), 3.0)
    )
    assert_close(torch.autograd.grad(value, x)[0], torch.full((4,), -0.25))
    assert (quantile == stats.nbinom.ppf(0.9, 1, 0.5)).all()


def test_a_symbolic_trace_takes_any_batch_size():
    graph = make_fx(pc.GammaLoss(), tracing_mode="symbolic")(torch.zeros(3), torch.ones(3))
    assert graph(torch.zeros(5), torch.full((5,), math.e)) == pytest.approx(2 * (math.e - 2))
