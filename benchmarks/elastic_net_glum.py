"""Times glum's path, at glmnet's lambdas, on the problem that elastic_net.py wrote to a folder."""

import os
import sys
import time

import numpy as np
import scipy.sparse as sp
from glum import GeneralizedLinearRegressor

os.chdir(sys.argv[1])
y, offset, values, lambdas = (np.fromfile(name) for name in ("y", "offset", "X", "lambdas"))
n_columns, l1_ratio = np.fromfile("settings")
if os.path.exists("indptr"):
    indices, indptr = (np.fromfile(name).astype(np.int32) for name in ("indices", "indptr"))
    X = sp.csc_matrix((values, indices, indptr), shape=(len(y), int(n_columns)))
else:
    X = values.reshape(-1, len(y)).T
for alphas in (lambdas[:2], lambdas):  # the first is a warm-up
    model = GeneralizedLinearRegressor(
        family="poisson",
        alpha=list(alphas),
        alpha_search=True,
        l1_ratio=l1_ratio,
        scale_predictors=True,
    )
    start = time.perf_counter()
    model.fit(X, y, offset=offset)
    seconds = time.perf_counter() - start
print(seconds)
