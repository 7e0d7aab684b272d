"""numba's decorators as the package uses them, with a cache that notices every edit."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import extending

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
"""Sums may be reordered, so that they are vectorised. NaN and infinity keep their meaning."""

BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
"""No way in from Python, and no reference counts: quicker to compile, and to call."""

intrinsic: Any = extending.intrinsic  # its type hints count an argument that callers do not pass


def cached(compiler: Callable[..., Any], *args: Any, **options: Any) -> Callable[[Any], Any]:
    """A numba decorator that caches on disk, unless no cache folder is writable.

    numba notices edits to a function's own file, but not to what it inlines from others. So the
    name that it files the function under carries a digest of the whole package.
    """

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_package_digest()}"
        try:
            return compiler(*args, cache=True, **options)(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            return compiler(*args, **options)(function)

    return decorate


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _package_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(b"".join(file.read_bytes() for file in files))


jit = cached(numba.njit, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
"""For a function that Python calls."""

helper = numba.njit(**OPTIONS, **BARE)
"""For one that only numba code calls, and that allocates nothing."""
