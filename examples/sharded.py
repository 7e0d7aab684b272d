"""One posterior from rows that are spread over several processes or machines.

    torchrun --standalone --nproc-per-node=2 examples/sharded.py

Run with plain ``python``, it makes a group of one process.
"""

from datetime import timedelta

import numpy as np
import pandas as pd
import torch.distributed as dist

from pyrocount import GLM


def read_shard(rank, n=20_000):
    """Stands in for something like pd.read_parquet(f"policies-{rank}.parquet")."""
    rng = np.random.default_rng(rank)
    area = rng.choice(["city", "town", f"island {rank}"], n)  # a shard may lack others' levels
    age, years = rng.uniform(18, 80, n), rng.uniform(0.1, 1, n)
    rate = 0.3 * np.exp(-0.02 * (age - 45) - 0.4 * (area != "city"))
    claims = rng.poisson(years * rate * rng.gamma(1.5, 1 / 1.5, n))
    return pd.DataFrame({"claims": claims, "age": age, "area": area, "years": years})


if dist.is_torchelastic_launched():
    # The timeout is how long the others wait for a machine that has gone silent.
    dist.init_process_group("gloo", timeout=timedelta(minutes=5))
else:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

try:
    rank, shard = dist.get_rank(), read_shard(dist.get_rank())
    model = GLM(
        "claims ~ age + area", shard, "nb2", exposure="years", process_group=dist.group.WORLD
    )
    fit = model.fit("laplace")
finally:
    dist.destroy_process_group()

# Every rank holds the whole posterior, and can go on alone.
if rank == 0:
    print(fit)
expected = fit.draws(shard, sum_by=True, num_draws=200).mean().item()
print(f"Rank {rank}: {shard['claims'].sum():,} claims, {expected:,.0f} expected")
