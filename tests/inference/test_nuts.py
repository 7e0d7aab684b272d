import _thread
import itertools
import os
import signal
import threading
from dataclasses import replace

import arviz
import numpy as np
import pytest

from pyrocount.inference.chains import usable_cpus
from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.inference_data import dataset
from pyrocount.inference.mode import by_differences, find_mode
from pyrocount.inference.nuts import Plan, nuts, plan_from
from pyrocount.inference.settings import Settings
from pyrocount.inference.trust import chain_problems, rhat_and_ess
from tests.inference.helpers import COVARIANCE, MEAN, normal

SETTINGS = Settings(chains=2, warmup=150, progress=False)


def sample(density, gaussian, settings=SETTINGS):
    return nuts(density, gaussian, plan_from(density, gaussian, settings, False), settings)


def test_samples_a_gaussian():
    density = normal()
    result = sample(
        density, find_mode(density, by_differences(density), MEAN + 3).gaussian, SETTINGS
    )
    sd = np.sqrt(COVARIANCE.diagonal())
    assert result.x.shape == (2, 1000, 3)
    assert (abs(result.x.mean((0, 1)) - MEAN) < 4 * sd / np.sqrt(rhat_and_ess(result.x)[1])).all()
    np.testing.assert_allclose(result.x.std((0, 1)), sd, rtol=0.1)
    assert result.stats["diverging"].shape == (2, 1000)
    assert result.stats["n_steps"].mean() < 5  # it is whitened


@pytest.mark.filterwarnings("ignore:overflow")
def test_divergences_raise_the_target():
    wall = Density.from_python(lambda x: (x[0] / 4 - np.exp(x[0]), 0.25 - np.exp(x)), 1)
    result = nuts(
        wall,
        Gaussian.standard(np.zeros(1)),
        Plan(150, (0.3, 0.99), np.zeros((2, 1)), 150),
        SETTINGS,
    )
    assert result.info["target_accept"] == 0.99
    assert not result.stats["diverging"].any()


@pytest.mark.parametrize("calls", [0, 500])
def test_an_error_in_the_density_reaches_the_caller(calls):
    counter = itertools.count()

    def density(x):
        if next(counter) >= calls:
            raise ZeroDivisionError("in the density")
        return -0.5 * x @ x, -x

    with pytest.raises(ZeroDivisionError, match="in the density"):
        sample(Density.from_python(density, 2), Gaussian.standard(np.zeros(2)), SETTINGS)


def test_ctrl_c_raises_and_stops_the_chains(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job inherits "ignore"
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    counter = itertools.count()

    def density(x):
        if next(counter) == 1000:
            _thread.interrupt_main()
        return -0.5 * x @ x, -x

    with pytest.raises(KeyboardInterrupt):
        sample(
            Density.from_python(density, 2),
            Gaussian.standard(np.zeros(2)),
            replace(SETTINGS, draws=10**6),
        )
    stopped = next(counter)
    threading.Event().wait(0.1)
    assert next(counter) == stopped + 1


def chains(correlation, shape=(4, 501, 3)):
    x = np.random.default_rng(0).normal(size=shape)
    for i in range(1, shape[1]):
        x[:, i] += correlation * x[:, i - 1]
    return x


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.9])
def test_rhat_and_ess_are_arvizs(correlation):
    x = chains(correlation)
    x[0, :, 1] *= 2
    data, (rhat, ess) = dataset({"x": x}), rhat_and_ess(x)
    np.testing.assert_allclose(rhat, arviz.rhat(data)["x"], rtol=1e-4)
    np.testing.assert_allclose(ess, arviz.ess(data)["x"], rtol=0.01)


def test_tied_draws_share_their_rank():
    x = np.random.default_rng(0).poisson([0.3, 2, 20], (4, 1000, 3))
    data, (rhat, ess) = dataset({"x": x}), rhat_and_ess(x)
    np.testing.assert_allclose(rhat, arviz.rhat(data)["x"], rtol=1e-4)
    np.testing.assert_allclose(ess, arviz.ess(data)["x"], rtol=0.01)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_chains_count_only_the_cpus_that_the_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_problems_name_the_worst_parameter():
    x, none = chains(0), np.zeros((4, 501), bool)
    assert chain_problems(dataset({"b": x, "fixed": np.ones((4, 501))}), none) == []
    x[0, :, 1] += 3
    posterior = dataset({"a": x[..., 0], "b": x}, {"b": ["term"]}, {"term": ["u", "v", "w"]})
    rhat, ess = chain_problems(posterior, none)
    assert "R-hat" in rhat
    assert "for b[v]" in rhat
    assert "for b[v]" in ess
