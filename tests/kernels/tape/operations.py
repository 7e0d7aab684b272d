"""Functions of two tensors of shape (batch, n, n). Between them they use every rule."""

import math

import torch
from torch.nn import functional as F

import pyrocount as pc

UNARY = """abs acos asin atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isinf isnan
isneginf isposinf lgamma log log10 log1p log2 logical_not logit nan_to_num neg reciprocal relu rsqrt
sgn sigmoid sign sin sinh sqrt tan tanh trunc"""
BINARY = """add atan2 clamp_max clamp_min div eq ge gt le logaddexp logical_and logical_or
logical_xor lt maximum minimum mul ne pow rsub sub xlogy"""
ACTIVATIONS = "gelu leaky_relu logsigmoid silu softplus"


def unary(function):
    return lambda a, b: function(a)


def index(a, length=7):
    """Repeats some entries and leaves out others."""
    return torch.arange(length) ** 2 % a.shape[-1]


def order(a):
    return torch.arange(a.shape[-1]).flip(0)[:2]


def mask(a):
    return (torch.arange(a.numel()) % 3 == 0).view(a.shape)


def numbers(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float64).view(shape).cos()


def eye(a):
    return torch.eye(a.shape[-1], dtype=torch.float64)


def bounded(a):
    return a.where(a.isfinite(), 0).tanh()


def definite(a):
    return bounded(a) @ bounded(a).mT / a.shape[-1] + eye(a)


def regular(a):
    """Well conditioned, and in need of pivoting."""
    return (bounded(a) / a.shape[-1] + 2 * eye(a)).roll(1, -1)


def in_place(a, b):
    out = numbers(*a.shape)
    alias = out.mT
    out[..., 0] = a[..., -1]
    alias[..., 0].mul_(2).add_(b[..., 0])
    out[..., -1, -1] = 3.0
    return alias


def overwritten(a, b):
    out = a.clone()
    out[..., 0].zero_()
    out[..., 0].add_(1)
    out[..., -1, :].fill_(b.flatten()[0])
    out[b > 0.5] = -2.0
    return out


def recursion(a, b):
    state, states = b[..., 0], []
    for column in a.unbind(-1):
        states.append(state := 0.5 * state + column)
    return torch.stack(states, -1)


def count(a):
    return (torch.arange(a.numel()) % 4).view(a.shape)


ELEMENTWISE = {
    **{name: unary(getattr(torch, name)) for name in UNARY.split()},
    **{name: unary(getattr(F, name)) for name in ACTIVATIONS.split()},
    **{name: getattr(torch, name) for name in BINARY.split()},
    **{f"pow {p}": unary(lambda a, p=p: a**p) for p in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 1.7)},
    "base": lambda a, b: 1.5**a,
    "neutral": lambda a, b: (0 + a * 1) / 1 - 0 + b / 4,
    "alpha": lambda a, b: torch.sub(torch.add(a, b, alpha=3), 2, alpha=-1),
    "addcmul": lambda a, b: torch.addcmul(a, b, a, value=2),
    "addcdiv": lambda a, b: torch.addcdiv(a, a, b, value=2),
    "lerp": lambda a, b: torch.lerp(a, b, numbers(*a.shape)),
    "clamp": lambda a, b: a.clamp(-0.5, 1) + a.clamp(max=b),
    "digamma": lambda a, b: a.detach().digamma(),
    # At NaN, torch's vector and scalar loops give these two different gradients.
    "elu": lambda a, b: F.elu(a.where(a == a, 0)),
    "logit eps": lambda a, b: a.where(a == a, 0).logit(0.1),
    "where": lambda a, b: torch.where(a > b, a, 2.0) + torch.where(mask(a), 0.0, b),
    "masked_fill": lambda a, b: a.masked_fill(b < 0, 3.0).masked_fill(mask(a), 1.0),
    "flags": lambda a, b: ((a > 0) & (b > 0)) ^ (~(a > b) | (a < 1)) + mask(a),
    "casts": lambda a, b: (3 * a.nan_to_num().clamp(-9, 9)).long() + b.bool(),
    "xlog1py": torch.special.xlog1py,
    "known xlogy": lambda a, b: torch.xlogy(count(a), b),
    "entropy": lambda a, b: F.binary_cross_entropy_with_logits(a, b.sigmoid(), reduction="none"),
    "kernel": lambda a, b: pc.Poisson(log_rate=a, validate_args=False).log_prob(count(a)),
}

REDUCTIONS = {
    **{
        f"{name} {dim}": unary(lambda a, name=name, dim=dim: getattr(a, name)(dim, keepdim=True))
        for name in ["sum", "mean", "amax", "amin", "logsumexp", "all", "any"]
        for dim in [0, -1, -2, (0, 2)]
    },
    **{
        f"{name} {dim}": unary(lambda a, name=name, dim=dim: getattr(a, name)(dim))
        for name in ["cumsum", "logcumsumexp", "softmax", "log_softmax"]
        for dim in [0, -1]
    },
    "whole": lambda a, b: a.sum() + b.detach().max() + a.detach().min() + b.mean(),
    "extremes": lambda a, b: sum([*a.max(-1, True), *b.min(0, True)]),
    "prod": lambda a, b: a.cos().prod(-1, True) + b.cos().cumprod(-2),
    "var": lambda a, b: a.var(-1, correction=0, keepdim=True) + torch.cat([a, 1 + b]).std(),
    "norm": lambda a, b: a.norm(dim=-1, keepdim=True) + b.norm(1),
    "trace": lambda a, b: a[0].trace(),
}

MOVES = {
    "views": lambda a, b: a.mT.reshape(a.shape) + b.diagonal(0, -1, -2)[..., None],
    "slices": lambda a, b: torch.cat([a[..., ::2], numbers(*a.shape), b], -1).sum(-1, True),
    "index": lambda a, b: a[:, index(a)].sum(1, True) * b[..., index(a), index(a)].sum(),
    "varying index": lambda a, b: (
        a.detach()[:2][-(b[..., 0] > 0).long(), 0] + numbers(2)[(a > b).long()]
    ),
    "index_select": lambda a, b: a.index_select(-1, index(a, a.shape[-1])),
    "gather": lambda a, b: a.gather(-1, index(a, a.numel()).view(a.shape)),
    "take": lambda a, b: a.detach().take(index(a, a.shape[-1])),
    "embedding": lambda a, b: F.embedding(index(a, a.shape[-1]), a[0], padding_idx=0),
    "masked": lambda a, b: a.masked_select(mask(a)).sum() + b[mask(b)].sum(),
    "masked_scatter": lambda a, b: a.masked_scatter(mask(a), b),
    "turns": lambda a, b: a.flip(-1, 0) + b.roll(1, -2) + a[..., :1].repeat(1, 1, a.shape[-1]),
    "triangles": lambda a, b: a.tril(-1) + b.triu() + a[..., 0].diag_embed(),
    "pad": lambda a, b: F.pad(a, (1, 0), value=2.5)[..., :-1] + F.pad(b, (0, 1))[..., 1:],
    "scatters": lambda a, b: a.select_scatter(b[0], 0, 0).slice_scatter(b[..., :1], -1, 0, 1),
    "diagonal_scatter": lambda a, b: a.diagonal_scatter(b[..., 0], 0, -1, -2),
    "scatter": lambda a, b: a.scatter(-1, order(a).expand(*a.shape[:2], -1), b[..., :2]),
    "scatter_add": lambda a, b: a.scatter_add(-1, index(a, a.numel()).view(a.shape), b),
    "index_add": lambda a, b: a.index_add(-1, index(a, a.shape[-1]), b, alpha=2),
    "index_copy": lambda a, b: a.index_copy(-1, order(a), b[..., :2]),
    "index_fill": lambda a, b: a.index_fill(-1, order(a), 1.5),
    "index_put": lambda a, b: a[0].index_put((order(a),), b[0, :2]),
    "unfold": lambda a, b: a.unfold(-1, min(2, a.shape[-1]), 1).sum((-1, -2))[..., None],
    "in place": in_place,
    "overwritten": overwritten,
    "recursion": recursion,
}

PRODUCTS = {
    "bmm": torch.bmm,
    "mm": lambda a, b: a[0].T @ b[-1] + numbers(*a.shape[1:]) @ a[0].T,
    "mv": lambda a, b: a[0] @ b[0, 0] + b[0, :, 0] @ a[-1] + numbers(*a.shape[1:]) @ b[0, -1],
    "dot": lambda a, b: a.flatten() @ b.flatten(),
    "tall": lambda a, b: (numbers(40, a.shape[-1]) @ a).mT @ numbers(40, a.shape[-1]) / 40,
    "linear": lambda a, b: F.linear(a[0], b[0], b[0, 0]),
    "addmv": lambda a, b: torch.addmv(a[0, 0], a[0], b[0, 0], beta=2, alpha=3),
    "baddbmm": lambda a, b: torch.baddbmm(a, a, b, alpha=2),
}

FACTORS = {
    "cholesky": lambda a, b: torch.linalg.cholesky(definite(a)),
    "upper": lambda a, b: torch.linalg.cholesky(definite(a), upper=True),
    "triangular": lambda a, b: torch.linalg.solve_triangular(definite(a), b, upper=False),
    "from the right": lambda a, b: torch.linalg.solve_triangular(
        regular(a)[0].mT / 4, b, upper=True, left=False, unitriangular=True
    ),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, definite(a).tril()),
    "cholesky_inverse": lambda a, b: torch.cholesky_inverse(definite(a).triu(), upper=True),
    "solve": lambda a, b: torch.linalg.solve(regular(a), b, left=False),
    "solve vector": lambda a, b: torch.linalg.solve(regular(a).mT, b[0, 0])[..., None],
    "solve known": lambda a, b: torch.linalg.solve(regular(numbers(*a.shape)), b),
    "inverse": lambda a, b: torch.linalg.inv(regular(a)),
    "slogdet": lambda a, b: sum(torch.linalg.slogdet(regular(a)))[..., None, None],
    "lu": lambda a, b: torch.linalg.lu_factor(regular(a).detach())[0],
    "fourier": lambda a, b: torch.fft.irfft(torch.fft.rfft(a) * torch.fft.rfft(b), a.shape[-1]),
    "complex": lambda a, b: (torch.fft.fft(a, dim=0).conj() * (1 + 2j)).imag,
    "validation": lambda a, b: torch.distributions.Normal(bounded(a), 2 + bounded(b)).log_prob(
        eye(a)
    ),
}

OPERATIONS = ELEMENTWISE | REDUCTIONS | MOVES | PRODUCTS | FACTORS
