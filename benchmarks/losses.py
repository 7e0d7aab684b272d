"""Each loss, forward and backward, beside its textbook formula in eager torch."""

import torch
from timing import header, race, ratio, row

import pyrocount as pc


def poisson(eta, y):
    return torch.xlogy(y, y) - y * eta - y + eta.exp()


def tweedie(eta, y, p=1.5):
    mean_terms = torch.exp((2 - p) * eta) / (2 - p) - y * torch.exp((1 - p) * eta) / (1 - p)
    return 2 * (y ** (2 - p) / ((1 - p) * (2 - p)) + mean_terms)


def gamma(eta, y):
    return 2 * (y * torch.exp(-eta) - 1 - y.log() + eta)


def inverse_gaussian(eta, y):
    mu = eta.exp()
    return (y - mu) ** 2 / (y * mu**2)


def nb2(mu, y):
    r = torch.tensor(2.0)
    choose = torch.lgamma(y + r) - torch.lgamma(r) - torch.lgamma(y + 1)
    return -(choose + r * torch.log(r / (r + mu)) + y * torch.log(mu / (r + mu)))


def zero_inflated(y_pred, y):
    eta, logit = y_pred.chunk(2, -1)
    gate, count = logit.sigmoid(), y * eta - eta.exp() - torch.lgamma(y + 1)
    return -torch.where(
        y == 0, torch.log(gate + (1 - gate) * count.exp()), torch.log1p(-gate) + count
    )


def tweedie_nll(eta, y, phi=2.0, p=1.5):
    """The series cut at 20 terms, which is enough for these data."""
    j, alpha, positive = torch.arange(1.0, 21), (2 - p) / (p - 1), y.where(y > 0, 1.0)
    z = (positive / (p - 1)) ** alpha / (phi ** (1 + alpha) * (2 - p))
    series = torch.logsumexp(j * z.log() - torch.lgamma(j + 1) - torch.lgamma(j * alpha), -1, True)
    kernel = y * torch.exp((1 - p) * eta) / (1 - p) - torch.exp((2 - p) * eta) / (2 - p)
    return -(kernel / phi + torch.where(y > 0, series - positive.log(), 0.0))


def step(loss, y_pred, y):
    def call():
        y_pred.grad = None
        value = loss(y_pred, y)
        value.backward()
        return value

    return call


def main():
    header("Loss", "Elements", "pyrocount, µs", "Textbook", "Speed-up")
    for n in (256, 1_000_000):
        eta = torch.randn(n, 1) / 2 + 0.5
        counts = pc.NegativeBinomial2(eta.exp(), 2.0).sample()
        amounts, positives = (pc.Tweedie(eta.exp(), 2.0, p).sample() for p in (1.5, 3))
        for loss, naive, y_pred, y in [
            (pc.PoissonDevianceLoss(), poisson, eta, counts),
            (pc.PoissonLikelihoodRatioLoss(), lambda *x: 2 * poisson(*x), eta, counts),
            (pc.TweedieLoss(1.7), lambda *x: tweedie(*x, 1.7), eta, amounts),
            (pc.CompoundPoissonLoss(), tweedie, eta, amounts),
            (pc.GammaLoss(), gamma, eta, positives),
            (pc.InverseGaussianLoss(), inverse_gaussian, eta, positives),
            (pc.NegativeBinomialNLLLoss(2.0), nb2, eta.exp(), counts),
            (pc.ZeroInflatedPoissonNLLLoss(), zero_inflated, torch.cat([eta, -eta], -1), counts),
            (pc.TweedieNLLLoss(1.5, 2.0), tweedie_nll, eta, amounts),
        ]:
            y_pred = y_pred.clone().requires_grad_()
            calls = step(loss, y_pred, y), step(lambda *x: naive(*x).mean(), y_pred, y)
            torch.testing.assert_close(calls[0](), calls[1](), rtol=1e-4, atol=0)
            ours, peer = race(*calls, seconds=0.3)
            row(type(loss).__name__, n, ours * 1e6, peer * 1e6, ratio(peer, ours, 1))


if __name__ == "__main__":
    main()
