"""What Pyro models are made of runs on the tape, with no call into torch, and equals Pyro."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer.mcmc.util import initialize_model
from pyro.infer.reparam import DiscreteCosineReparam, HaarReparam, LocScaleReparam, TransformReparam

import pyrocount as pc
from pyrocount.inference.density import Density

X = torch.arange(60.0, dtype=torch.float64).view(20, 3).sin()
Y = torch.arange(20) % 4
GROUP = torch.arange(20) % 3


def tensor(x):
    return torch.tensor(x, dtype=torch.float64)


def normal(name, *shape):
    return pyro.sample(name, dist.Normal(tensor(0), 1).expand(shape).to_event(len(shape)))


def scalar_priors():
    one, two = tensor(1), tensor(2)
    for name in ["Beta", "Cauchy", "Gamma", "Gumbel", "InverseGamma", "Kumaraswamy", "Laplace",
                 "Logistic", "LogNormal", "SoftLaplace", "Uniform", "Weibull"]:  # fmt: skip
        pyro.sample(name, getattr(dist, name)(one, two))
    scale = pyro.sample("scale", dist.Pareto(one, two))
    for name in ["Chi2", "Exponential", "HalfCauchy", "HalfNormal", "StudentT"]:
        pyro.sample(name, getattr(dist, name)(scale).expand([2]).to_event(1))
    pyro.sample("skewed", dist.AsymmetricLaplace(one, scale, two))
    pyro.sample("folded", dist.FoldedDistribution(dist.StudentT(scale, one, two)))
    pyro.sample("angle", dist.VonMises(one, scale))


def vector_priors():
    share = pyro.sample("share", dist.Dirichlet(tensor([1, 2, 3, 4])))
    pyro.sample("shares", dist.Dirichlet(5 * share).expand([2]).to_event(1))
    factor = pyro.sample("factor", dist.LKJCholesky(3, tensor(2)))
    matrix = pyro.sample("matrix", dist.LKJ(3, tensor(2)))
    mean = pyro.sample("mean", dist.MultivariateNormal(X[0], matrix))
    with pyro.plate("groups", 4):
        pyro.sample("u", dist.MultivariateNormal(mean, scale_tril=share[:3, None] * factor))
        pyro.sample("v", dist.MultivariateNormal(mean, precision_matrix=matrix))
        pyro.sample("w", dist.MultivariateStudentT(4.0, mean, factor))
        pyro.sample("low", dist.LowRankMultivariateNormal(mean, factor[:, :2], share[:3]))


def likelihoods():
    eta, r = X @ normal("b", 3) + normal("u", 3)[GROUP], normal("r").exp()
    share, y = r / (1 + r), Y.double()
    cuts = dist.transforms.OrderedTransform()(normal("cuts", 3))
    for i, outcome in enumerate(
        [
            pc.NegativeBinomial2(log_mean=eta, concentration=r),
            pc.ZeroInflatedPoisson(log_rate=eta, gate=share),
            pc.Tweedie(log_mean=eta, dispersion=r, power=1 + share),
            dist.Poisson(eta.exp()),
            dist.NegativeBinomial(r, logits=eta),
            dist.GammaPoisson(r, eta.exp()),
            dist.Binomial(5, logits=eta),
            dist.BetaBinomial(eta.exp(), r, 5),
            dist.Geometric(eta.sigmoid()),
            dist.ZeroInflatedNegativeBinomial(r, logits=eta, gate=share),
            dist.Categorical(logits=eta[:, None] * torch.arange(4)),
            dist.OrderedLogistic(eta, cuts),
        ]
    ):
        pyro.sample(f"y{i}", outcome.to_event(1), obs=y)
    pyro.sample("any", dist.Bernoulli(logits=eta).to_event(1), obs=y.clamp(max=1))
    pyro.sample("table", dist.Multinomial(30, logits=eta), obs=y)


def masks_and_scales():
    eta = normal("a") + normal("z", 20).cumsum(-1) / 5
    with pyro.plate("rows", 20), poutine.mask(mask=Y > 0), poutine.scale(scale=X[:, 0].exp()):
        pyro.sample("y", pc.NegativeBinomial2(log_mean=eta, concentration=2.0), obs=Y)
    pyro.factor("penalty", -eta.diff().square().sum())


def python_loop():
    level, rho = normal("start"), normal("rho").tanh()
    for t in pyro.plate("time", 6):
        level = pyro.sample(f"level{t}", dist.Normal(rho * level, 1))
        pyro.sample(f"y{t}", pc.NegativeBinomial2(log_mean=level, concentration=2.0), obs=Y[t])


def enumerated():
    log_rates, logits = normal("log_rates", 3), normal("logits", 3)
    with pyro.plate("rows", 20):
        label = pyro.sample("label", dist.Categorical(logits=logits))
        seen = pyro.sample("seen", dist.Bernoulli(logits=logits[label]))
        outcome = pc.NegativeBinomial2(log_mean=log_rates[label] + seen, concentration=2.0)
        pyro.sample("y", outcome, obs=Y)
    parts = dist.Categorical(logits=logits), dist.Poisson(log_rates.exp())
    pyro.sample("same", dist.MixtureSameFamily(*parts).expand([20]).to_event(1), obs=Y)


def markov():
    moves, log_rates, state = normal("moves", 2, 2), normal("log_rates", 2), 0
    outcome = pc.NegativeBinomial2(log_mean=log_rates, concentration=2.0)
    pyro.sample("y", dist.DiscreteHMM(moves[0], moves, outcome), obs=Y)
    for t in pyro.markov(range(4)):
        state = pyro.sample(f"state{t}", dist.Categorical(logits=moves[state]))
        pyro.sample(f"y{t}", dist.Poisson(log_rates[state].exp()), obs=Y[t])


def kalman():
    eye, scale = torch.eye(2, dtype=torch.float64), normal("scale", 2).exp()
    noise = dist.Normal(0 * scale, scale).to_event(1)
    model = dist.GaussianHMM(noise, 0.9 * eye, noise, eye, noise, duration=5)
    pyro.sample("y", model, obs=X[:5, :2])


@poutine.reparam(config={"u": LocScaleReparam(0.3), "v": TransformReparam(), "w": HaarReparam()})
def reparametrised():
    scale = normal("scale").exp()
    pyro.sample("u", dist.Normal(X[0], scale).to_event(1))
    stretch = dist.transforms.AffineTransform(1, scale)
    pyro.sample("v", dist.TransformedDistribution(dist.Normal(tensor(0), 1), stretch))
    pyro.sample("w", dist.Normal(X[:, 0], scale).to_event(1))


@poutine.reparam(config={"w": DiscreteCosineReparam()})
def cosine():
    pyro.sample("w", dist.Normal(X[:, 0], normal("scale").exp()).to_event(1))


class Network(pyro.nn.PyroModule):
    def __init__(self):
        super().__init__()
        self.first = pyro.nn.PyroModule[torch.nn.Linear](3, 8).double()
        self.first.weight = pyro.nn.PyroSample(dist.Normal(tensor(0), 1).expand([8, 3]).to_event(2))
        self.rest = torch.nn.Sequential(
            torch.nn.ReLU(inplace=True),
            torch.nn.Linear(8, 4),
            torch.nn.Tanh(),
            torch.nn.Linear(4, 1),
        ).double()

    def forward(self):
        pyro.sample("y", dist.Poisson(self.rest(self.first(X)).exp()[:, 0]).to_event(1), obs=Y)


def gaussian_process():
    scale = normal("scale").exp()
    kernel = torch.exp(-torch.cdist(X, X) / scale) + 1e-3 * torch.eye(20)
    f = torch.linalg.cholesky(kernel) @ normal("z", 20)
    pyro.sample("y", dist.Poisson(f.exp()).to_event(1), obs=Y)


def single_precision():
    b = pyro.sample("b", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
    r = pyro.sample("r", dist.Uniform(1.0, 9.0))
    outcome = pc.NegativeBinomial2(log_mean=X.float() @ b, concentration=r)
    pyro.sample("y", outcome.to_event(1), obs=Y)


@pytest.mark.parametrize(
    "model",
    [
        *(scalar_priors, vector_priors, likelihoods, masks_and_scales, python_loop, enumerated),
        *(markov, kalman, reparametrised, cosine, Network(), gaussian_process, single_precision),
    ],
)
def test_model_is_compiled_and_equals_pyro(model):
    with pyro.validation_enabled(False):
        start, potential, *_ = initialize_model(model)
        sizes = [like.numel() for like in start.values()]

        def log_density(x):
            parts = zip(start.items(), x.split(sizes), strict=True)
            return -potential({name: x.view(like.shape).to(like) for (name, like), x in parts})

        example, point = np.random.default_rng(0).uniform(-1, 1, (2, sum(sizes)))
        density = Density.traced(log_density, example)
        value = log_density(x := torch.tensor(point, requires_grad=True))
    assert density.slow == []
    tolerance = 1e-5 if model is single_precision else 1e-11
    found, gradient = density(point)
    assert found == pytest.approx(value.item(), rel=tolerance)
    expected = torch.autograd.grad(value, x)[0].numpy()
    np.testing.assert_allclose(gradient, expected, atol=tolerance * abs(expected).max(), rtol=0)
