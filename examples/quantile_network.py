"""Train a network on zero-heavy sales, learn the power and dispersion, and forecast quantiles."""

import torch
from torch import nn

from pyrocount import Tweedie, TweedieNLLLoss

torch.manual_seed(0)
x = torch.rand(20_000, 2) * 2 - 1
sales = Tweedie(log_mean=torch.sin(3 * x[:, 0]) + x[:, 1], dispersion=3.0, power=1.35).sample()
train, test = slice(15_000), slice(15_000, None)

network = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
loss = TweedieNLLLoss(learn_p=True, learn_dispersion=True)
optimiser = torch.optim.Adam([*network.parameters(), *loss.parameters()], lr=0.03)
for _ in range(400):
    optimiser.zero_grad()
    loss(network(x[train]), sales[train]).backward()
    optimiser.step()

with torch.no_grad():
    print(f"{(sales == 0).float().mean():.0%} of sales are zero")
    print(f"power {loss.p:.2f} (true 1.35), dispersion {loss.dispersion:.2f} (true 3)")
    forecast = loss.distribution(network(x[test]).squeeze(-1))
    for q in (0.9, 0.99):
        covered = (sales[test] <= forecast.icdf(q)).float().mean()
        print(f"the {q:.0%} quantile covers {covered:.1%} of held-out sales")
