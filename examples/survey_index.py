"""An index of abundance from a trawl survey, with smooths of depth and position.

The data are simulated. The survey drifts into deeper water over the years, so its mean catch falls
although the stock grows.
"""

import numpy as np
import pandas as pd

from pyrocount import GLM

rng = np.random.default_rng(0)
stock = pd.Series([1.0, 1.1, 1.3, 1.5], pd.Index([2021, 2022, 2023, 2024], name="year"))

east, north = np.mgrid[0:100:5, 0:100:5].reshape(2, -1)
grid = pd.DataFrame({"east": east, "north": north, "depth": rng.uniform(50, 400, len(east))})
habitat = np.exp(3 - 3 * np.log(grid.depth / 130) ** 2 + np.sin(east / 25) * np.cos(north / 30))

years = []
for drift, (year, size) in enumerate(stock.items()):
    tows = grid.sample(250, replace=True, weights=grid.depth**drift, random_state=rng)
    catch = rng.poisson(size * habitat[tows.index] * rng.gamma(4, 1 / 4, len(tows)))
    years.append(tows.assign(year=year, catch=catch))
survey = pd.concat(years, ignore_index=True)

fit = GLM("catch ~ C(year) + s(log(depth)) + s(east, north)", survey, family="nb2").fit()
print(fit)

# The index is the expected catch summed over the whole area, draw by draw.
area = pd.concat([grid.assign(year=year) for year in stock.index], ignore_index=True)
totals = fit.draws(area, sum_by="year").quantile([0.05, 0.5, 0.95], ["chain", "draw"])
index = pd.DataFrame(totals.values.T, stock.index, ["lower", "median", "upper"])
index["truth"] = stock * habitat.sum()
index["from mean catch"] = survey.groupby("year").catch.mean() * len(grid)
print(index.round())

fit.plot_effect("depth").figure.savefig("survey_index.png")
