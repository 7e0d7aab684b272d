"""Each loss, forward and backward, beside its textbook formula in eager torch."""

import itertools

import torch
from timing import against

import pyrocount as pc


def poisson(eta, y):
    return torch.xlogy(y, y) - y * eta - y + eta.exp()


def tweedie(eta, y, p):
    mean_terms = torch.exp((2 - p) * eta) / (2 - p) - y * torch.exp((1 - p) * eta) / (1 - p)
    return 2 * (y ** (2 - p) / ((1 - p) * (2 - p)) + mean_terms)


def gamma(eta, y):
    return 2 * (y * torch.exp(-eta) - 1 - y.log() + eta)


def inverse_gaussian(eta, y):
    mu = eta.exp()
    return (y - mu) ** 2 / (y * mu**2)


def nb2(mu, y, r):
    choose = torch.lgamma(y + r) - torch.lgamma(r) - torch.lgamma(y + 1)
    return -(choose + r * torch.log(r / (r + mu)) + y * torch.log(mu / (r + mu)))


def zero_inflated(y_pred, y):
    eta, logit = y_pred.chunk(2, -1)
    gate, count = logit.sigmoid(), y * eta - eta.exp() - torch.lgamma(y + 1)
    return -torch.where(
        y == 0, torch.log(gate + (1 - gate) * count.exp()), torch.log1p(-gate) + count
    )


def tweedie_nll(eta, y, phi, p):
    """The series cut at 20 terms, which is enough for these data."""
    j, alpha, positive = torch.arange(1.0, 21), (2 - p) / (p - 1), y.where(y > 0, 1.0)
    z = (positive / (p - 1)) ** alpha / (phi ** (1 + alpha) * (2 - p))
    series = torch.logsumexp(j * z.log() - torch.lgamma(j + 1) - torch.lgamma(j * alpha), -1, True)
    kernel = y * torch.exp((1 - p) * eta) / (1 - p) - torch.exp((2 - p) * eta) / (2 - p)
    return -(kernel / phi + torch.where(y > 0, series - positive.log(), 0.0))


def step(loss, leaves, *arguments):
    def call():
        for x in leaves:
            x.grad = None
        value = loss(*arguments)
        value.backward()
        return value

    return call


def modules(n, dtype):
    """Each loss with its formula, a prediction and a target."""
    eta = 0.7 * torch.randn(n, 1, dtype=dtype) + 0.3
    counts = pc.NegativeBinomial2(eta.exp(), 1.5).sample()
    amounts, positives = (pc.Tweedie(eta.exp(), 2.0, p).sample() for p in (1.6, 3))
    theta = torch.tensor(1.5, dtype=dtype)
    nb = pc.NegativeBinomialNLLLoss(1.5, learn_theta=True).to(dtype)
    nll = pc.TweedieNLLLoss(1.6, 2.0, learn_p=True, learn_dispersion=True).to(dtype)
    return [
        (pc.PoissonDevianceLoss(), poisson, eta, counts),
        (pc.PoissonLikelihoodRatioLoss(), lambda *x: 2 * poisson(*x), eta, counts),
        (pc.TweedieLoss(1.3), lambda *x: tweedie(*x, 1.3), eta, amounts),
        (pc.CompoundPoissonLoss(1.6), lambda *x: tweedie(*x, 1.6), eta, amounts),
        (pc.GammaLoss(), gamma, eta, positives),
        (pc.InverseGaussianLoss(), inverse_gaussian, eta, positives),
        (pc.NegativeBinomialNLLLoss(1.5), lambda *x: nb2(*x, theta), eta.exp(), counts),
        (nb, lambda *x: nb2(*x, nb.theta), eta.exp(), counts),
        (pc.ZeroInflatedPoissonNLLLoss(), zero_inflated, torch.cat([eta, -eta], -1), counts),
        (pc.TweedieNLLLoss(1.6, 2.0), lambda *x: tweedie_nll(*x, 2.0, 1.6), eta, amounts),
        (nll, lambda *x: tweedie_nll(*x, nll.dispersion, nll.p), eta, amounts),
    ]


def functions(n, dtype):
    """Each deviance with its formula, and their arguments."""
    mu = torch.randn(n, dtype=dtype).exp()
    y, amounts = pc.NegativeBinomial2(mu, 1.5).sample(), pc.Tweedie(mu, 2.0, 1.6).sample()

    def poisson_deviance(y, mu):
        return 2 * (torch.xlogy(y, y / mu) - y + mu)

    def nb2_deviance(y, mu, r):
        return 2 * (torch.xlogy(y, y / mu) - (y + r) * torch.log((y + r) / (mu + r)))

    return [
        (pc.poisson_deviance, poisson_deviance, (y, mu)),
        (pc.nb2_deviance, nb2_deviance, (y, mu, 1.5)),
        (pc.tweedie_deviance, lambda y, mu, p: tweedie(mu.log(), y, p), (amounts, mu, 1.6)),
    ]


def surface(wanted):
    for n, dtype in itertools.product((384, 700_000), (torch.float32, torch.float64)):
        size = f"{n:,} elements, {str(dtype)[6:]}"
        mask, weights = torch.rand(n, 1) > 0.1, torch.rand(n, 1, dtype=dtype)

        def weighted_mean(terms):
            counted = weights * mask
            return (terms * counted).sum() / counted.sum()

        for (loss, naive, y_pred, y), weighted in itertools.product(modules(n, dtype), (0, 1)):
            learned = list(loss.parameters())
            inputs = size + ", learned shape" * bool(learned) + ", mask and weights" * weighted
            if wanted(call := f"{type(loss).__name__} and backward", inputs):
                leaves = [y_pred.clone().requires_grad_(), *learned]
                rows = {"mask": mask, "weights": weights} if weighted else {}
                mean = weighted_mean if weighted else torch.mean
                ours = step(lambda *x: loss(*x, **rows), leaves, leaves[0], y)
                peer = step(lambda *x: mean(naive(*x)), leaves, leaves[0], y)
                torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=0)
                yield against(call, inputs, ours, {"its formula in torch": peer})
        for function, naive, arguments in functions(n, dtype):
            if wanted(function.__name__, size):
                peer = {"its formula in torch": lambda: naive(*arguments)}
                yield against(function.__name__, size, lambda: function(*arguments), peer)
