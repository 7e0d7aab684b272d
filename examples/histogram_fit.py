"""Fit a peak on a falling background to a sparse histogram, by the Baker–Cousins statistic.

Unlike least squares it takes empty bins as they are, and the fitted total is the observed total.
"""

import torch

from pyrocount import PoissonLikelihoodRatioLoss

energy = torch.linspace(0.05, 9.95, 100, dtype=torch.float64)


def log_expected(parameters):
    log_background, decay, log_height, centre, log_width = parameters
    peak = log_height - 0.5 * ((energy - centre) / log_width.exp()) ** 2
    return torch.logaddexp(log_background - decay * energy, peak)


torch.manual_seed(0)
truth = torch.tensor([3.0, 0.3, 2.5, 6.0, -1.0], dtype=torch.float64)
counts = torch.poisson(log_expected(truth).exp())


def chi_square(parameters):
    return PoissonLikelihoodRatioLoss(reduction="sum")(log_expected(parameters), counts)


fitted = torch.tensor([2.0, 0.1, 2.0, 5.5, 0.0], dtype=torch.float64, requires_grad=True)
optimiser = torch.optim.LBFGS([fitted], max_iter=200, line_search_fn="strong_wolfe")


def closure():
    optimiser.zero_grad()
    value = chi_square(fitted)
    value.backward()
    return value


optimiser.step(closure)
fitted = fitted.detach()
errors = (torch.autograd.functional.hessian(chi_square, fitted) / 2).inverse().diag().sqrt()

print(f"peak at {fitted[3]:.3f} ± {errors[3]:.3f} (true {truth[3]:.3f})")
print(f"chi-square {chi_square(fitted):.1f} on {len(energy) - len(fitted)} degrees of freedom")
print(f"total: fitted {log_expected(fitted).exp().sum():.2f}, observed {counts.sum():.0f}")
