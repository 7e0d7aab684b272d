"""A disease map: each district's relative risk, borrowing strength from its neighbours.

The data are generated: a 12 × 12 grid of districts with a hot spot, and an island.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from pyrocount import GLM

rng, side = np.random.default_rng(0), 12
north, east = np.divmod(np.arange(side**2), side)
distance = abs(north - north[:, None]) + abs(east - east[:, None])
neighbours = {district: np.flatnonzero(row == 1) for district, row in enumerate(distance)}
neighbours[side**2] = []  # the island

truth = np.append(0.8 + 1.5 * np.exp(-((north - 3) ** 2 + (east - 8) ** 2) / 12), 1.0)
districts = pd.DataFrame({"district": list(neighbours), "expected": rng.uniform(2, 12, len(truth))})
districts["cases"] = rng.poisson(districts.expected * truth)

graphs = {"district": neighbours}
fit = GLM("cases ~ bym2(district)", districts, exposure="expected", graphs=graphs).fit()
print(fit)

risk = fit.draws(of="rate")
maps = {
    "True risk": truth,
    "Cases / expected": (districts.cases / districts.expected).to_numpy(),
    "Posterior median": risk.median(["chain", "draw"]).values,
}
raised = (risk > 1).mean(["chain", "draw"]) > 0.95
print(f"\n{int(raised.sum())} districts have a risk above 1 with a probability above 95%.")

figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for ax, (title, values) in zip(axes, maps.items(), strict=True):
    print(f"{title}: root mean square error {np.sqrt(np.mean((values - truth) ** 2)):.2f}")
    image = ax.imshow(values[:-1].reshape(side, side), vmin=0, vmax=3, origin="lower")
    ax.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=axes, label="Relative risk")
figure.savefig("disease_map.png")
