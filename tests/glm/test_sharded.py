import os
import signal
import time

import numpy as np
import pyro.distributions as dist
import pytest
from scipy import sparse

from pyrocount import GLM, HorseshoePrior, compare, load
from pyrocount.glm import fitting
from pyrocount.glm.posterior import Posterior
from pyrocount.glm.sharding import collective
from tests.glm.helpers import draws_of, model_of, portfolio, posterior_of
from tests.glm.ranks import Ranks


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    ranks = Ranks(tmp_path_factory.mktemp("ranks"))
    yield ranks
    assert set(ranks.close()) <= {0}


def everything():
    """In this order rank 0's rows lack area A, and the last rank's have no amount above 0."""
    data = portfolio(600).assign(constant=0.1, year=lambda data: 2000 + data.site)
    key = np.where(data.area == "A", 1, 0) + (data.amount == 0) * 2
    return data.iloc[np.argsort(key, kind="stable")]


def shard(rank, group):
    edges = {2: [0, 200, 600], 3: [0, 200, 560, 600]}[group.size()]
    return everything().iloc[edges[rank] : edges[rank + 1]].copy()


def from_arrays(data, **options):
    X = sparse.csr_array(data[["flag", "shift"]].to_numpy())
    return GLM.from_arrays(X, data["count"], "nb2", offset=data.w.to_numpy() / 9, **options)


MODELS = {
    "nb2": lambda **options: model_of("nb2", exposure="years", **options),
    "tweedie": lambda **options: model_of("tweedie", exposure="years", **options),
    "terms": lambda **options: model_of(
        "nb2",
        "poly(x, 2) + scale(w) + year * area + constant + bs(shift, knots=[0]) + offset(shift)",
        reference={"area": "B"},
        **options,
    ),
    "no intercept": lambda **options: model_of("nb2", "0 + area + year + crew:x", **options),
    "groups": lambda **options: model_of(
        "zinb",
        "x + (1|area)",
        gate="~ flag",
        weights="w",
        priors={"coef": HorseshoePrior()},
        **options,
    ),
    "time and space": lambda **options: model_of(
        "nb2",
        "ar1(year, by=crew) + bym2(area)",
        graphs={"area": {"A": ["B"], "B": ["A", "C"], "C": ["B"]}},
        **options,
    ),
    "arrays": from_arrays,
    "bounds": lambda data, **options: model_of(
        "poisson",
        data=data.assign(cap=data["count"] + data.flag),
        censored=(None, "cap"),
        **options,
    ),
    "quasipoisson": lambda **options: model_of("quasipoisson", weights="w", **options),
}


def measure(posterior):
    """The density and gradient at three points, and the likelihood's value and Hessian at one."""
    points = np.random.default_rng(0).normal(0, 0.2, (3, posterior.size))
    beta, likelihood = posterior.to_beta(points[0])[0], posterior.likelihood
    hessian = likelihood.information(beta, 1000).toarray()
    return *posterior.density().at(points), likelihood.value(beta)[0], hessian


def sharded_density(rank, group, name):
    model = MODELS[name](data=shard(rank, group), process_group=group)
    with (shards := model._shards).together("measure"):
        own = fitting.build_likelihood(model.spec, model.rows, model.prior)
        posterior = Posterior(model.spec, model.prior, collective.ShardedLikelihood(own, shards))
        measures = shards.lead(lambda: measure(posterior), collective.Shard(own, rank))
    return measures, model.spec.coords, model.prior.sites.notes


@pytest.mark.filterwarnings("ignore:These columns are constant")
@pytest.mark.parametrize(("name", "size"), [*((name, 2) for name in MODELS), ("tweedie", 3)])
def test_density_and_gradient_equal_the_unsharded_ones(ranks, name, size):
    data = everything()
    assert "A" not in set(data.area[:200]) and not data.amount[560:].any()
    whole = MODELS[name](data=data)
    expected = measure(posterior_of(whole))
    for measures, coords, notes in ranks.run(sharded_density, name, size=size):
        assert (coords, notes) == (whole.spec.coords, whole.prior.sites.notes)
        for ours, theirs in zip(measures, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


def quick_fit(model, **settings):
    """With a short importance check: on a busy machine, a round can take milliseconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "CHECKED_ROWS", 0)
        return model.fit(**{"chains": 2, "draws": 300, "progress": False} | settings)


def sharded_draws(rank, group, settings):
    model = MODELS["nb2"](data=shard(rank, group), process_group=group)
    return draws_of(quick_fit(model, **settings))


@pytest.mark.filterwarnings("ignore::pyrocount.ConvergenceWarning")
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"method": "laplace"}, 1e-6),
        ({"method": "svi"}, 1e-6),
        # Rounding or other batches give other draws. 0.35 sds is over 4 standard errors at ESS 300.
        ({"method": "svi", "batch_size": 100}, 0.35),
        ({"method": "nuts"}, 0.35),
    ],
    ids=str,
)
def test_every_rank_gets_the_posterior_of_all_the_rows(ranks, settings, tolerance):
    model = MODELS["nb2"](data=everything())
    expected = draws_of(quick_fit(model, **settings))
    first, second = ranks.run(sharded_draws, settings)
    np.testing.assert_array_equal(first, second)
    sd = expected.std((0, 1))
    assert (abs(first.mean((0, 1)) - expected.mean((0, 1))) < tolerance * sd).all()
    np.testing.assert_allclose(first.std((0, 1)), sd, rtol=tolerance * 0.7)


def largest_message(rank, group, copies):
    data = shard(rank, group)
    sizes, send = [], collective.Shards._send

    def measured(self, message, *to, **options):
        sizes.append(len(message))
        return send(self, message, *to, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collective.Shards, "_send", measured)
        model = MODELS["nb2"](data=data.loc[data.index.repeat(copies)], process_group=group)
        quick_fit(model, method="laplace")
    return max(sizes)


def test_messages_do_not_grow_with_the_rows(ranks):
    few, many = ranks.run(largest_message, 1), ranks.run(largest_message, 100)
    np.testing.assert_allclose(many, few, atol=100)


def use_fit(rank, group, folder):
    data = shard(rank, group)
    model = MODELS["nb2"](data=data, process_group=group)
    fit = quick_fit(model, method="laplace", draws=50)
    if rank == 0:  # no call on a fit waits for another rank
        return "idle"
    assert "rows: 400 on rank 1 of 2" in repr(model) and "rows: 600 in 2 shards\n" in repr(fit)
    assert not hasattr(fit.idata, "observed_data")
    calls = fit.predict, fit.draws, fit.score, fit.residuals, fit.check, fit.loo, fit.to_arviz
    for call in (*calls, fit.plot_ppc, fit.plot_lift, lambda: compare({"a": fit, "b": fit})):
        with pytest.raises(ValueError, match=r"spread over 2 processes.*fit.local\(\)"):
            call()
    with pytest.raises(ValueError, match="only this rank's rows"):
        model()
    assert model(data).shape == (400,)

    local = fit.local()
    assert "600 in 2 shards; 400 of them here" in repr(local)
    assert local.predict().equals(fit.predict(data))
    assert local.loo().pareto_k.size == 400

    fit.save(folder / "fit.nc")
    assert load(folder / "fit.nc").predict(data).equals(fit.predict(data))
    with pytest.raises(ValueError, match="saved from several processes"):
        load(folder / "fit.nc").predict()
    local.save(folder / "local.nc")
    assert "400 of them here" in repr(load(folder / "local.nc"))
    return "checked"


def test_no_call_on_a_sharded_fit_answers_for_a_part_unasked(ranks, tmp_path):
    assert ranks.run(use_fit, tmp_path) == ["idle", "checked"]


def spoiled(rank, group, culprit, change):
    """The error; the group must then still work."""
    data = shard(rank, group)
    model = {"formula": "count ~ scale(x) + area", "data": data, "family": "nb2"}
    fit = {"method": "laplace", "chains": 1, "draws": 10}
    spoilt = model | (SPOILED[change][0](data) if culprit in (rank, "all") else {})
    with pytest.raises((ValueError, TypeError)) as caught:
        settings = fit | spoilt.pop("fit", {})
        GLM(**spoilt, process_group=group).fit(**settings)
    GLM(**model, process_group=group)
    return caught.value


SPOILED = {
    "missing": (lambda d: {"data": d.assign(x=d.x.where(d.flag == 0))}, "'x' is missing"),
    "negative": (lambda d: {"data": d.assign(count=-1)}, "'count' is negative"),
    "no column": (lambda d: {"data": d.drop(columns="area")}, "'area' is not in the data"),
    "empty": (lambda d: {"data": d[:0]}, "no rows"),
    "type": (lambda d: {"data": d.assign(area=1)}, "which columns are categorical"),
    "no text": (lambda d: {"formula": 3}, "formula must be text"),
    "formula": (lambda d: {"formula": "count ~ x"}, "differ in formula"),
    "family": (lambda d: {"family": "zip"}, "differ in family"),
    "exposure": (lambda d: {"exposure": "w"}, "differ in exposure"),
    "parameter": (lambda d: {"concentration": "~ area"}, "differ in concentration"),
    "reference": (lambda d: {"reference": {"area": "C"}}, "differ in reference"),
    "priors": (lambda d: {"priors": {"intercept": dist.Normal(0, 1)}}, "differ in priors"),
    "seed": (lambda d: {"fit": {"seed": 1}}, "differ in seed"),
    "method": (lambda d: {"fit": {"method": "svi"}}, "differ in method"),
    "draws": (lambda d: {"fit": {"draws": 0}}, "draws must be"),
}


@pytest.mark.parametrize("culprit", [0, 1])
@pytest.mark.parametrize("change", SPOILED)
def test_a_fault_on_one_rank_raises_on_all(ranks, change, culprit):
    errors = ranks.run(spoiled, culprit, change)
    assert type(errors[0]) is type(errors[1])
    assert all(SPOILED[change][1] in str(error) for error in errors), errors
    if change == "negative":
        assert str(errors[1 - culprit]) == f"On rank {culprit} of 2: {errors[culprit]}"


def refused(rank, group, case):
    data = shard(rank, group)
    if case == "spline":
        model_of("nb2", "bs(x, df=5)", data, process_group=group)
    elif case == "identifier":
        data["policy"] = [f"P{label}" for label in data.index]
        model_of("nb2", "policy", data, process_group=group)
    elif case == "sparse":
        X = data[["x"]].to_numpy()
        GLM.from_arrays(sparse.csr_array(X) if rank else X, data["count"], process_group=group)
    elif case == "fixed":
        model_of("nb2", "x", data, concentration=1 + rank, process_group=group)
    elif case == "on rank 0":
        model_of("nb2", "x", data, process_group=group).fit(draws=10**9)
    else:
        models = [model_of("nb2", "x", data, process_group=group) for _ in range(2)]
        if case == "order":
            models[rank].fit()
        models[0].fit() if rank else model_of("nb2", "x", data, process_group=group)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("spline", "Give knots="),
        ("identifier", "a level per row (600 levels"),
        ("sparse", "differ in X being sparse"),
        ("fixed", "differ in concentration"),
        ("on rank 0", "Take fewer draws"),
        ("order", "differ in which model they fit"),
        ("call", "differ in the call"),
    ],
)
def test_what_cannot_be_agreed_is_refused(ranks, case, message):
    for error in ranks.run(refused, case):
        assert isinstance(error, ValueError) and message in str(error)


def test_process_group_must_be_a_group():
    with pytest.raises(TypeError, match=r"torch\.distributed\.group\.WORLD"):
        model_of("nb2", process_group="gloo")


def struck(rank, group, culprit, blow):
    """Strike one rank in the midst of NUTS. Gives the error, and the seconds since about then."""
    model = MODELS["nb2"](data=shard(rank, group), process_group=group)
    times, density = [], collective.Shard.at

    def counted(self, beta):
        times.append(time.monotonic())
        if rank == culprit and len(times) == 150:
            if blow == "error":
                raise OverflowError("out of luck")
            os.kill(os.getpid(), blow)
        return density(self, beta)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(BaseException) as caught:
        patch.setattr(collective.Shard, "at", counted)
        model.fit(draws=10**6, progress=False)
    seconds = time.monotonic() - times[148]
    if blow != signal.SIGKILL:  # the ranks are still in step
        quick_fit(model, method="laplace")
    return caught.value, seconds


@pytest.mark.parametrize("culprit", [0, 1])
def test_ctrl_c_or_an_error_while_sampling_stops_every_rank(ranks, culprit):
    for error, _ in ranks.run(struck, culprit, signal.SIGINT):
        assert isinstance(error, KeyboardInterrupt)
    for error, _ in ranks.run(struck, culprit, "error"):
        assert "out of luck" in str(error)


def absent(rank, group):
    if rank == 0:
        model_of("nb2", process_group=group)


def test_a_silent_rank_ends_the_others_after_the_timeout(ranks):
    error, _ = ranks.run(absent, timeout=2)
    assert isinstance(error, ConnectionError) and "Rank 1 of 2 has ended, or was silent" in str(
        error
    )


@pytest.mark.parametrize(("culprit", "size"), [(2, 3), (0, 2)])
def test_a_dead_rank_ends_the_others_without_the_timeout(ranks, culprit, size):
    results = ranks.run(struck, culprit, signal.SIGKILL, size=size)
    assert results.pop(culprit) == "dead"
    for error, seconds in results:
        assert isinstance(error, ConnectionError) and f"Rank {culprit} of {size}" in str(error)
        assert seconds < 10
