"""Every operation of `DesignMatrix` against NumPy on a matrix that is assembled by hand."""

import pickle

import numba
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pyrocount.design import DesignMatrix, build_design, kernels, storage

N = 2500  # more than one block of rows, and enough to fuse the small factors


def make(kind, seed=0):
    rng = np.random.default_rng(seed)
    a, b, g = rng.integers(3, size=N), rng.integers(4, size=N), rng.integers(90, size=N)
    x, z = rng.normal(size=(2, N))
    if kind == "dense":
        array = rng.normal(size=(N, 3))
        return DesignMatrix.from_array(array), array
    if kind == "sparse":
        array = sp.random_array((N, 7), density=0.2, rng=rng)
        return DesignMatrix.from_array(array), array.toarray()
    if kind == "empty":
        return DesignMatrix((N, 0)), np.empty((N, 0))
    if kind == "mixed":
        matrices, arrays = zip(*[make(k, 1) for k in ("sparse", "frame", "dense")], strict=True)
        groups = DesignMatrix.indicators(g, 90)
        return DesignMatrix.hstack([*matrices, groups]), np.hstack([*arrays, np.eye(90)[g]])
    data = {"a": a, "b": b, "g": g, "x": x, "z": z}
    A, B, G = np.eye(3)[a][:, 1:], np.eye(4)[b][:, 1:], np.eye(90)[g][:, 1:]
    array = np.column_stack([A, x, B, G, z, A * x[:, None]])
    return build_design("y ~ C(a) + x + C(b) + C(g) + z + C(a):x", data).matrix, array


KINDS = ["dense", "sparse", "frame", "mixed", "empty"]


@pytest.fixture(params=KINDS)
def pair(request):
    return make(request.param)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)


def test_products(pair):
    X, array = pair
    rng = np.random.default_rng(2)
    draws, r = rng.normal(size=(5, X.shape[1])), rng.normal(size=N)
    assert_array_equal(X.toarray(), array)
    assert_array_equal(X.to_scipy().toarray(), array)
    close(X @ draws[0], array @ draws[0])
    close(X.rmatvec(r), r @ array)
    close(X.matmul_draws(draws), array @ draws.T)
    close(X.matmul_draws(draws, 2400, 9999), array[2400:] @ draws.T)


def test_gram_and_cross(pair):
    X, array = pair
    w = np.random.default_rng(3).normal(size=N)
    close(X.gram(), array.T @ array)
    close(X.gram(w), array.T * w @ array)
    close(X.gram_diagonal(w), w @ array**2)
    for kind in KINDS:
        other, other_array = make(kind, seed=4)
        close(X.cross(w, other), array.T * w @ other_array)


def test_moments_and_centring(pair):
    X, array = pair
    w = np.random.default_rng(5).integers(3, size=N).astype(float)
    mean, variance = X.moments(w)
    close(mean, w @ array / w.sum())
    close(variance, w @ (array - mean) ** 2 / w.sum())
    centered, shift = X.centered(mean)
    close(centered.toarray(), array - shift)
    assert_array_equal(X.toarray(), array)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_constant_and_huge_columns_keep_their_variance(convert):
    w = np.r_[0.0, np.random.default_rng(0).random(999)]
    noise = np.arange(1000) % 7
    array = np.column_stack([np.r_[5, np.full(999, 0.1)], np.zeros(1000), 1e9 + noise])
    mean, variance = DesignMatrix.from_array(convert(array)).moments(w)
    assert mean[:2].tolist() == [0.1, 0]
    assert variance[:2].tolist() == [0, 0]
    assert_allclose(variance[2], np.cov(noise, aweights=w, ddof=0), rtol=1e-12)


@pytest.mark.parametrize("rows", [slice(5, 900, 3), [7, 7, 0], np.arange(N) % 2 == 0])
def test_take(pair, rows):
    X, array = pair
    assert_array_equal(X.take(rows).toarray(), array[rows])


def test_pickle(pair):
    X, array = pair
    assert_array_equal(pickle.loads(pickle.dumps(X)).toarray(), array)


@pytest.mark.parametrize("rows", [None, torch.tensor([9, 3, 3, 2499])])
def test_torch_values_and_gradients(pair, rows):
    X, array = pair
    array = array if rows is None else array[rows.numpy()]
    coef = torch.from_numpy(np.random.default_rng(6).normal(size=(2, 1, X.shape[1])))
    out = X.to_torch().matmul(coef.requires_grad_(), rows)
    close(out.detach(), coef.detach().numpy() @ array.T)
    out.sum().backward()
    close(coef.grad[1, 0], array.sum(axis=0))


def test_kernels_run_on_a_range_of_rows_inside_numba():
    @numba.njit(nogil=True)
    def normal_product(A, beta, table, sums, eta, grad):
        kernels.expand(A, beta, table)
        kernels.add_matvec(A, table, 100, 700, eta)
        kernels.add_rmatvec(A, eta, 100, 700, sums)
        kernels.collect(A, sums, grad)

    for kind in KINDS:
        X, array = make(kind)
        beta, grad = np.linspace(-1, 1, X.shape[1]), np.zeros(X.shape[1])
        normal_product(X.arrays, beta, *np.zeros((2, X.arrays.width)), np.zeros(600), grad)
        close(grad, array[100:700].T @ (array[100:700] @ beta))
    assert len(normal_product.signatures) == 1


def test_small_factors_share_one_index():
    assert make("frame")[0].arrays.codes.shape == (3, N)  # a with b, g, and a:x


def test_a_vector_of_the_wrong_length_raises():
    with pytest.raises(ValueError, match="length 3"):
        make("dense")[0] @ np.ones(2)


def test_gram_in_several_chunks(monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_VALUES", 700)
    X, array = make("frame")
    close(X.gram(w := np.linspace(-1, 1, N)), array.T * w @ array)
