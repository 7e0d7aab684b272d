"""Price other covers from claims that were recorded under a deductible and a limit.

A loss below its deductible is never reported, which truncates. One above the limit is known only
to have reached it, which censors. The losses are simulated.
"""

import numpy as np
import pandas as pd

from pyrocount import GLM

rng = np.random.default_rng(0)
claims = pd.DataFrame(
    {"use": rng.choice(["private", "trade"], 4000), "deductible": rng.choice([250, 1000], 4000)}
)
true_mean = pd.Series({"private": 3000.0, "trade": 4500.0})
claims["loss"] = claims["use"].map(true_mean) * rng.lognormal(-0.5, 1, 4000)
claims = claims[claims["loss"] > claims["deductible"]]
claims = claims.assign(loss=claims["loss"].clip(upper=10_000))

fit = GLM(
    "loss ~ use",
    claims,
    family="lognormal",
    truncated=("deductible", None),
    censored=(None, 10_000),
).fit(progress=False)
print(fit)

uses, none = pd.DataFrame({"use": true_mean.index}, true_mean.index), (None, None)
ground_up = fit.predict(uses, truncated=none, censored=none)
print(f"\nThe mean loss from the ground up:\n{ground_up[['mean', 'mean_lower', 'mean_upper']]}")

# A cover pays the loss clamped to its deductible and limit, less the deductible.
for deductible, limit in [(500, 10_000), (500, 25_000), (2000, 25_000)]:
    clamped = fit.predict(uses, truncated=none, censored=(deductible, limit))
    paid = (clamped["mean"] - deductible).round().to_dict()
    print(f"Paid per loss between {deductible:,} and {limit:,}: {paid}")
