"""NumPyro's side of modifiers.py: jitted, with the gradient in the same call. Prints JSON."""

import json
import sys
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

jax.config.update("jax_enable_x64", True)

CASES = {
    "hurdle Poisson": lambda y, eta, gate: dist.HurdlePoisson(gate, jnp.exp(eta)),
    "hurdle NB2": lambda y, eta, r, gate: dist.HurdleNegativeBinomial2(gate, jnp.exp(eta), r),
    "hurdle gamma": lambda y, eta, phi, gate: dist.HurdleGamma(gate, 1 / phi, jnp.exp(-eta) / phi),
    "truncated normal": lambda y, eta, phi: dist.TruncatedNormal(eta, phi**0.5, low=-1, high=3),
    "censored gamma": lambda y, eta, phi: dist.RightCensoredDistribution(
        dist.Gamma(1 / phi, jnp.exp(-eta) / phi), y == 2.5
    ),
}


def measure(make, y, *parameters):
    run = jax.jit(jax.value_and_grad(lambda parameters, y: make(y, *parameters).log_prob(y).sum()))
    value = float(run(parameters, y)[0])
    times = timeit.repeat(lambda: jax.block_until_ready(run(parameters, y)), number=1, repeat=3)
    return value, 1e3 * min(times)


if __name__ == "__main__":
    data = {name: np.load(f"{sys.argv[1]}/{name}.npz").values() for name in CASES}
    print(json.dumps({name: measure(CASES[name], *map(jnp.asarray, data[name])) for name in CASES}))
