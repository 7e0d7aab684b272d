import subprocess
import sys

import pytest
from threadpoolctl import ThreadpoolController

from pyrocount.kernels.threads import blas_for, on_threads

FORKING = """
import multiprocessing, torch
from pyrocount import GLM, Tweedie

def work(_=None):
    model = GLM("y ~ x", {"x": [0, 1, 2, 3, 4, 5], "y": [1, 0, 2, 3, 2, 6]}, "zip")
    model.fit("svi", progress=False).predict()
    return len(Tweedie(1.0, 1.0, 1.5).sample((100_000,)))

torch.set_num_threads(2)
work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(timeout=60), torch.get_num_threads())
"""


def test_results_come_in_order_and_errors_come_through():
    assert list(on_threads(abs, range(0, -50, -1), each=4)) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        list(on_threads(lambda x: 1 / x, [2, 1, 0, 3]))


def test_overlapping_calls_restore_the_blas_threads():
    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2):
        before, first, second = blas.info(), blas_for(1), blas_for(1)
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert blas.info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_can_do_what_its_parent_did():
    assert subprocess.check_output([sys.executable, "-c", FORKING], text=True) == "100000 2\n"
