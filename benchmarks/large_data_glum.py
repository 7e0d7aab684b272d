"""Times glum's point estimate, with the shape fixed, on the rows that large_data.py wrote."""

import sys
import time

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor, NegativeBinomialDistribution, TweedieDistribution

path, family, shape, repeats = sys.argv[1:]
data = pd.read_parquet(path)
X = data[["veh_value", "veh_body", "veh_age", "gender", "area", "agecat"]]
if family == "tweedie":
    distribution = TweedieDistribution(float(shape))
    y, inputs = data["claimcst0"] / data["exposure"], {"sample_weight": data["exposure"]}
else:
    distribution = NegativeBinomialDistribution(1 / float(shape))
    y, inputs = data["numclaims"], {"offset": np.log(data["exposure"])}

times = []
for rows in [50_000] + [len(data)] * int(repeats):  # the first is a warm-up
    model = GeneralizedLinearRegressor(family=distribution, link="log", alpha=0, drop_first=True)
    start = time.perf_counter()
    model.fit(X[:rows], y[:rows], **{name: values[:rows] for name, values in inputs.items()})
    times.append(time.perf_counter() - start)
print(min(times[1:]), model.coef_[0])
