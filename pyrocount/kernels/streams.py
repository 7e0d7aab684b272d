"""Random streams that repeat for the same seed and keys, and are otherwise independent."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np


def derive_seed(seed: int, *keys: Any) -> int:
    """A seed of 63 bits, from a user's seed and from what the randomness is for.

    Args:
        keys: Arrays of numbers, which count by shape and value whatever their dtype or layout;
            or numbers, texts and lists of them.

    Example:
        >>> derive_seed(0, "y", np.arange(3)) == derive_seed(0, "y", np.arange(3.0))
        True
        >>> derive_seed(0, "y", np.arange(3)) == derive_seed(0, "y", np.ones(3))
        False
    """
    digest = hashlib.sha256()
    for key in (seed, *keys):
        if isinstance(key, np.generic):
            key = key.item()
        if isinstance(key, np.ndarray):
            digest.update(f"array{key.shape}".encode())
            digest.update(np.add(key, 0.0, dtype=np.float64, order="C").data)  # −0 becomes 0
        else:
            digest.update(json.dumps(key, default=str).encode() + b"\n")
    return int.from_bytes(digest.digest()[:8]) >> 1


def generator(seed: int, *keys: Any) -> np.random.Generator:
    """NumPy's fastest generator, seeded by :func:`derive_seed`."""
    return np.random.Generator(np.random.SFC64(derive_seed(seed, *keys)))
