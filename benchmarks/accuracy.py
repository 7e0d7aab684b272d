"""Errors against tables of true values: python benchmarks/accuracy.py FOLDER

FOLDER holds tweedie.csv, nb2.csv and zip.csv. Their columns are y, the parameters, log_prob and
a derivative per parameter, named d_log_* where it is taken in the parameter's logarithm.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from timing import header, row

import pyrocount as pc
from pyrocount.kernels import bridge

FAMILIES = {
    "tweedie": pc.Tweedie,
    "nb2": pc.NegativeBinomial2,
    "zip": lambda rate, logits: pc.ZeroInflatedPoisson(rate, gate_logits=logits),
}
PATHS = {  # the devices that get the compiled loop, and those that lack float64
    "compiled": ({"cpu"}, set()),
    "compiled, row by row": ({"cpu"}, set()),
    "torch": (set(), set()),
    "torch without float64": (set(), {"cpu"}),
}


def errors(make, table, dtype):
    names = table.dtype.names
    split = names.index("log_prob")
    y, *parameters = (torch.tensor(table[name].copy(), dtype=dtype) for name in names[:split])
    value = make(*[x.requires_grad_() for x in parameters]).log_prob(y)
    slopes = zip(
        torch.autograd.grad(value.sum(), parameters), parameters, names[split + 1 :], strict=True
    )
    ours = torch.stack(
        [value, *[d * x if name.startswith("d_log") else d for d, x, name in slopes]]
    )
    truth = np.array([table[name] for name in names[split:]])
    error = abs(ours.detach().numpy() - truth) / np.maximum(1, abs(truth))
    for i, name in enumerate(names[split + 1 :], 1):
        plain = truth[i] / table[names[i]] if name.startswith("d_log") else truth[i]
        error[i, abs(plain) > torch.finfo(dtype).max] = 0  # the true derivative does not fit
    return np.array([error[0], error[1:].max(0)])


def limits(table, dtype, path):
    if dtype == torch.float32:
        return np.array([[1e-5], [1e-3]] if "without" in path else [[1e-6], [1e-5]])
    p = table["power"] if "power" in table.dtype.names else np.array([1.5])
    ends = [1e-12 + 1e-14 / (p - 1), 1e-11 / np.minimum(p - 1, 2 - p)]
    return np.where((p >= 1.01) & (p <= 1.99), [[1e-12], [1e-10]], ends)


def float32_range(table):
    def within(name, low, high):
        return (table[name] >= low) & (table[name] <= high) if name in table.dtype.names else True

    rows = ((table["y"] == 0) | within("y", 1e-6, 1e8)) & within("mean", 1e-6, 1e8)
    rows &= within("rate", 1e-6, 1e8) & within("dispersion", 1e-5, 1e4)
    return table[rows & within("power", 1.01, 1.99)]


def main(folder):
    header(
        "Family", "Path", "dtype", "Rows", "Worst value", "Worst derivative", "Rows over the limit"
    )
    for name, make in FAMILIES.items():
        whole = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
        for path, (bridge.COMPILED_DEVICES, bridge.FLOAT32_DEVICES) in PATHS.items():
            table = float32_range(whole) if "without" in path else whole
            for dtype in [torch.float32] if "without" in path else [torch.float64, torch.float32]:
                parts = np.split(table, len(table) if "row" in path else 1)
                found = np.hstack([errors(make, part, dtype) for part in parts])
                over = (~(found <= limits(table, dtype, path))).any(0).sum()
                row(
                    name,
                    path,
                    str(dtype)[6:],
                    len(table),
                    *[f"{x:.0e}" for x in found.max(1)],
                    over,
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
