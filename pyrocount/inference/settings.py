"""The arguments that every fit shares, checked."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import torch

from pyrocount.design.checks import check_whole

METHODS = ("nuts", "svi", "laplace", "map")

MOST_NUMBERS = 2**29
"""Draws × parameters that a fit may hold: 4 GiB."""

_ONLY_FOR = {
    "warmup": ("nuts",),
    "target_accept": ("nuts",),
    "batch_size": ("svi",),
    "device": ("svi", "laplace", "map"),
}


@dataclass(frozen=True)
class Settings:
    """The arguments of ``GLM.fit``, most of which ``sample_posterior`` takes too."""

    method: str = "nuts"
    chains: int = 4
    draws: int = 1000
    warmup: int | None = None
    target_accept: float | None = None
    batch_size: int | None = None
    device: Any = None
    seed: int = 0
    progress: bool = True

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {self.method!r}.")
        check_whole("chains", self.chains, 1)
        check_whole("draws", self.draws, 1)
        check_whole("seed", self.seed, 0)
        for name in ("warmup", "batch_size"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1)
        rate = self.target_accept
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 < float(rate) < 1):
            raise ValueError(f"target_accept must lie between 0 and 1, not {rate!r}.")
        if self.device is not None:
            try:
                on_cpu = torch.zeros((), dtype=torch.float64, device=self.device).is_cpu
            except (RuntimeError, AssertionError, TypeError) as error:
                raise ValueError(f"device={self.device!r} cannot be used: {error}") from error
            object.__setattr__(self, "device", None if on_cpu else torch.device(self.device))
        for name, methods in _ONLY_FOR.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} has no meaning for method={self.method!r}. "
                    f"Leave it out, or use method={' or '.join(map(repr, methods))}."
                )

    def check_size(self, parameters: int) -> None:
        """Refuse more draws than a fit may hold."""
        if (count := self.chains * self.draws * parameters) > MOST_NUMBERS:
            raise ValueError(
                f"{self.chains} × {self.draws:,} draws of {parameters:,} parameters need "
                f"{count / 2**27:.0f} GiB, and the limit is {MOST_NUMBERS // 2**27}. "
                "Take fewer draws."
            )
