"""The reserve of a run-off triangle, and its prediction error, by the quasi-Poisson.

The mode reproduces the chain ladder (England and Verrall, 2002). The payments are simulated.
"""

import numpy as np
import pandas as pd

from pyrocount import GLM

rng = np.random.default_rng(0)
origin, lag = np.divmod(np.arange(100), 10)
cells = pd.DataFrame({"origin": 2015 + origin, "lag": lag})
expected = 600_000 * 1.04**origin * (1 + lag) * 0.6**lag
cells["paid"] = rng.gamma(expected / 15_000, 15_000)
known, future = cells[origin + lag < 10], cells[origin + lag >= 10]

model = GLM("paid ~ C(origin) + C(lag)", known, family="quasipoisson")
print(f"Chain-ladder reserve: {model.fit('map').predict_point(future).sum():,.0f}")

fit = model.fit(progress=False)
by_origin = fit.draws(future, of="outcome", sum_by="origin")
total = by_origin.sum("origin")
print(f"Posterior mean: {float(total.mean()):,.0f}; prediction error: {float(total.std()):,.0f}")
print(f"99.5% quantile: {float(total.quantile(0.995)):,.0f}")
print(f"Paid in the end: {future['paid'].sum():,.0f}")
draws = by_origin.stack(sample=("chain", "draw")).to_pandas()
print(pd.DataFrame({"reserve": draws.mean(axis=1), "error": draws.std(axis=1)}).round(-3))
