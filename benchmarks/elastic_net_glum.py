"""Times glum's path, at glmnet's lambdas, on the problem that elastic_net.py wrote to a folder."""

import os
import sys
import time

import numpy as np
from glum import GeneralizedLinearRegressor

folder, family, l1_ratio = sys.argv[1:]
os.chdir(folder)
y, offset, values, lambdas = (np.fromfile(name) for name in ("y", "offset", "X", "lambdas"))
for alphas in (lambdas[:2], lambdas):  # the first is a warm-up
    model = GeneralizedLinearRegressor(
        family=family,
        link="log",
        alpha=list(alphas),
        alpha_search=True,
        l1_ratio=float(l1_ratio),
        scale_predictors=True,
    )
    start = time.perf_counter()
    model.fit(values.reshape(-1, len(y)).T, y, offset=offset)
    seconds = time.perf_counter() - start
print(seconds)
