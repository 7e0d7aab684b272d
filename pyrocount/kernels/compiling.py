"""numba's decorators as the package uses them, with a cache that notices every edit."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba import extending
from numba.core import ccallback, sigutils

from pyrocount.kernels.cache import digest, disk_cache

if sys.platform == "win32":
    # LLVM may move a function's prologue past its first branch. On Windows the prologue of a large
    # frame calls __chkstk, which overwrites r10 and r11, and by then they may hold live values.
    binding.set_option("pyrocount", "-enable-shrink-wrap=false")

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
"""Sums may be reordered, so that they are vectorised. NaN and infinity keep their meaning."""

BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
"""No way in from Python, and no reference counts: quicker to compile, and to call."""

_IMPORT = re.compile(r"^ *from pyrocount(\S*) import (\([^)]*\)|.*)", re.MULTILINE)

intrinsic: Any = extending.intrinsic  # its type hints count an argument that callers do not pass


def cached(compiler: Callable[..., Any], *args: Any, **options: Any) -> Callable[[Any], Any]:
    """``numba.njit`` or ``numba.cfunc`` with these arguments, and with the cache of :mod:`.cache`.

    numba notices edits to a function's own file, but not to what it inlines from others. So the
    name that it files the function under carries a digest of all that its module imports.
    """

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{source_digest(function.__module__)}"
        if compiler is numba.cfunc:  # which would compile before it could be given the cache
            signature = sigutils.normalize_signature(*args)
            compiled: Any = ccallback.CFunc(function, signature, {}, options)
            compiled._cache = disk_cache(function)
            compiled.compile()
            return compiled
        dispatcher = compiler(**options)(function)
        dispatcher._cache = disk_cache(function)
        for signature in args:
            dispatcher.compile(signature)
        return dispatcher

    return decorate


@functools.cache
def source_digest(module: str) -> str:
    """Of a module's source, and that of the package's modules that it imports, however far."""
    files = [Path(sys.modules[module].__file__ or "")]
    for file in files:
        files += [other for other in _read(file)[1] if other not in files]
    return digest(b"".join(_read(file)[0] for file in files))


@functools.cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A file's source, and the files of the package that it imports."""
    source, imported = file.read_bytes(), []
    for module, names in _IMPORT.findall(source.decode()):
        path = Path(__file__).parents[1].joinpath(*module.split("."))
        imported += [path.with_suffix(".py"), path / "__init__.py"]
        imported += [path / f"{name}.py" for name in re.findall(r"\w+", names)]
    return source, [path for path in imported if path.is_file()]


jit = cached(numba.njit, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
"""For a function that Python calls."""

helper = numba.njit(**OPTIONS, **BARE)
"""For one that only numba code calls, and that allocates nothing."""
