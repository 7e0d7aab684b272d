PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-windows lint docs bench peers

demo: .venv/installed
	$(BIN)/python examples/quickstart.py

test: .venv/installed
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2

test-windows:
	.ci/wine -m pytest -q tests/kernels tests/distributions tests/losses tests/test_regression.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[docs]"
	$(BIN)/sphinx-build --quiet --fail-on-warning docs site

bench: .venv/installed peers
	$(BIN)/python benchmarks/surface.py

peers: .venv-peers/installed

.venv-peers/installed:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-peers" --channel conda-forge \
		python=3.12 pip cmdstan cmdstanpy r-base r-cplm r-glmmtmb r-glmnet r-mass r-mgcv r-tweedie
	.venv-peers/bin/pip install --quiet glum numpyro nutpie "pymc<6" statsmodels superglm
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
