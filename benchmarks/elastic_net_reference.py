"""The elastic net against converged glmnet fits of its PoissonExample data.

    python benchmarks/elastic_net_reference.py PoissonExample.csv glmnet.json

The CSV has y, X1 ... X20 and exposure. The JSON is a list of glmnet fits at thresh=1e-16, each
with l1_ratio, offset (true or false), lambdas, intercepts, coefs and lambda_max.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from timing import header, row

from pyrocount import elastic_net

data = pd.read_csv(sys.argv[1])
X, y, offset = data.drop(columns=["y", "exposure"]), data["y"], np.log(data["exposure"])

errors = []
header("l1_ratio", "Offset", "Error of λ_max", "Largest error of a coefficient")
for fit in json.loads(Path(sys.argv[2]).read_text()):
    options = {"l1_ratio": fit["l1_ratio"], "offset": offset if fit["offset"] else None}
    path = elastic_net(X, y, **options)
    expected = np.column_stack([fit["intercepts"], fit["coefs"]])
    paths = path, elastic_net(X, y, lambdas=fit["lambdas"], **options)  # off the grid, and on it
    worst = max(abs(np.column_stack(p.coef(fit["lambdas"])) - expected).max() for p in paths)
    errors += abs(path.lambdas[0] - fit["lambda_max"]), worst
    row(fit["l1_ratio"], "yes" if fit["offset"] else "no", *errors[-2:])

path = elastic_net(X, y, offset=offset)
header("λ", "First row's log mean", "Converged glmnet")
for lam, expected in {0.02229871: 1.4330547, 0.01: 1.4239487}.items():
    (predicted,) = path.predict(X[:1], lam, offset=offset[:1])
    errors.append(abs(predicted - expected))
    row(str(lam), f"{predicted:.8f}", str(expected))
sys.exit(int(max(errors) > 1e-5))
