import numpy as np
import pandas as pd
import torch
from pyro import poutine

from pyrocount import GLM
from pyrocount.families import BASES, get_family
from pyrocount.glm.fitting import build_likelihood
from pyrocount.glm.posterior import Posterior
from pyrocount.terms.fields import Field

FAMILIES = [*(base.name for base in BASES), "zinb", "hurdle_poisson"]
"""Every base family, and each gate once."""


def portfolio(n=150, seed=0):
    """Rows with an outcome for every family. `years` has zeros, where every `total_*` is 0."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(50, 10, n),
            "flag": rng.integers(0, 2, n),
            "area": rng.choice(list("ABC"), n),
            "site": rng.integers(0, 6, n),
            "crew": rng.choice(list("uvwz"), n),
            "years": rng.uniform(0.2, 2, n) * (np.arange(n) % 25 > 0),
            "w": rng.uniform(0.5, 3, n),
            "shift": rng.normal(0, 0.3, n),
        }
    )
    mean = np.exp(0.6 + 0.03 * (data.x - 50) + 0.4 * (data.area == "B") + 0.2 * (data.site - 2.5))
    data["count"] = rng.poisson(mean * rng.gamma(3, 1 / 3, n)) * (rng.random(n) > 0.15)
    data["amount"] = rng.gamma(2 * rng.poisson(mean), 40)
    data["size"] = mean * rng.gamma(4, 25, n)
    for name in ("count", "amount", "size"):
        data[f"total_{name}"] = data[name] * (data.years > 0)
    return data


def model_of(family, terms="x + area", data=None, **options):
    known = get_family(family)
    outcome = "count" if known.is_count else "amount" if known.has_zeros else "size"
    outcome = "total_" * ("exposure" in options) + outcome
    return GLM(f"{outcome} ~ {terms}", portfolio() if data is None else data, family, **options)


def posterior_of(model):
    return Posterior(model.spec, model.prior, build_likelihood(model.spec, model.rows, model.prior))


def draws_of(fit, *names):
    """(chain, draw, parameter), for the named variables or all."""
    posterior = fit.idata.posterior
    arrays = [posterior[name].values for name in names or posterior.data_vars]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], -1)


def pyro_density(model, posterior, point):
    """The log density of the Pyro model itself, in the coordinates of the compiled one."""
    x = torch.tensor(point, requires_grad=True)
    total, given = 0, {}
    for name, site in posterior._run(x)[0].items():
        total += site.transform.log_abs_det_jacobian(site.coordinates, site.value).sum()
        if isinstance(site.prior, Field):  # Pyro samples its raw form
            shape, size = site.prior.raw.event_shape, site.value.numel()
            columns = site.prior.from_raw(torch.eye(size).double().reshape(size, *shape))
            matrix = columns.reshape(size, size).T
            given[f"{name}_raw"] = torch.linalg.solve(matrix, site.value.flatten()).reshape(shape)
            total -= torch.linalg.slogdet(matrix)[1]
        elif site.basis is not None:  # Pyro samples the coefficients, without the spare directions
            basis = torch.tensor(site.basis.toarray())
            given[name] = model.prior.sites[name].loc + basis @ site.value
            used = torch.linalg.qr(basis.T)[0].T @ site.value
            total -= (site.value @ site.value - used @ used) / 2
        else:
            given[name] = site.value
    trace = poutine.trace(poutine.condition(model, given)).get_trace()
    assert all(site["is_observed"] for site in trace.nodes.values() if site.get("name") in given)
    assert set(trace.stochastic_nodes) <= {"obs"}
    total += trace.log_prob_sum()
    return total.item(), torch.autograd.grad(total, x)[0].numpy()


def assert_equals_pyro(model):
    """The compiled density is the Pyro model's, up to a constant."""
    posterior = posterior_of(model)
    density = posterior.density()
    assert not density.slow
    points = np.random.default_rng(0).normal(0, 0.1, (3, posterior.size))
    values, gradients = density.at(points)
    pairs = [pyro_density(model, posterior, point) for point in points]
    expected, slopes = map(np.array, zip(*pairs, strict=True))
    np.testing.assert_allclose(np.diff(values), np.diff(expected), rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(gradients, slopes, rtol=1e-10, atol=1e-10 * abs(slopes).max())
