"""Points that stand for a Gaussian with no Monte Carlo error in its mean, median or covariance."""

from __future__ import annotations

import numpy as np

from pyrocount.inference.gaussian import Gaussian
from pyrocount.kernels.streams import generator


def balanced_points(gaussian: Gaussian, count: int, seed: int) -> np.ndarray:
    """Antithetic pairs, and the mean once or twice: so it is the median of any monotone function.

    The sample covariance is exact if there are as many pairs as coordinates. Otherwise it is so
    on the head, and the other coordinates have exact variances. The last point is the mean.
    """
    size, pairs = len(gaussian.mean), (count - 1) // 2
    z = np.zeros((count, size))
    if pairs:
        half = generator(seed, "balanced").standard_normal(out=z[:pairs])
        half /= np.sqrt(np.einsum("ij,ij->j", half, half))
        matched = np.arange(size) if size <= pairs else gaussian.head[:pairs]
        half[:, matched] = np.linalg.qr(half[:, matched]).Q
        half *= np.sqrt((count - 1) / 2)
        # Half the count apart, so that evenly spaced draws come in pairs too.
        np.negative(half, out=z[count // 2 : count // 2 + pairs])
    return gaussian.push(z, overwrite=True)
