"""Every example and every Python block of the manual runs."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from pyro import poutine

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def pyro_model(names):
    for method in ("NUTS", "SVI"):
        for name, glmmtmb in {"power": 1.58773374, "dispersion": 3.886575791}.items():
            assert (
                abs(names["summary"][method, name]["mean"] - glmmtmb)
                < names["summary"]["NUTS", name]["sd"]
            )
    assert Path("pyro_model.png").exists()


def quantile_network(names):
    assert names["loss"].p.item() == pytest.approx(1.35, abs=0.02)
    assert names["loss"].dispersion.item() == pytest.approx(3, abs=0.15)
    assert names["covered"].item() == pytest.approx(0.99, abs=0.006)


def histogram_fit(names):
    assert ((names["fitted"] - names["truth"]).abs() < 4 * names["errors"]).all()


def flat_glm(names):
    """The two models have the same sites, and the same density at draws from the prior."""
    for _ in range(5):
        trace = poutine.trace(names["glm"]).get_trace()
        latent = {name: site["value"] for name, site in trace.iter_stochastic_nodes()}
        flat = poutine.trace(poutine.condition(names["model"], latent)).get_trace()
        assert set(flat.nodes) == set(trace.nodes)
        assert flat.log_prob_sum().item() == pytest.approx(trace.log_prob_sum().item(), rel=1e-6)


def deductible_and_limit(names):
    """Within about four standard errors."""
    assert list(names["ground_up"]["mean"]) == pytest.approx(list(names["true_mean"]), rel=0.12)


CHECKS = {
    check.__name__: check
    for check in (deductible_and_limit, flat_glm, pyro_model, quantile_network, histogram_fit)
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("error::pyrocount.ConvergenceWarning")
def test_example(script, capsys):
    names = runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    if script.stem in CHECKS:
        CHECKS[script.stem](names)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_manual(page):
    names = {}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), names)
    assert len(names) > 1
