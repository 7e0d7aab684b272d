"""Rules for elementwise operations and for their backward passes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from pyrocount.kernels.tape.loops import Code
from pyrocount.kernels.tape.rules import RULES, rule
from pyrocount.kernels.tape.values import Value, apply, require, where

exp, expm1, floor, log, log1p, maximum, minimum, sqrt = (
    functools.partial(apply, Code[name])
    for name in ["EXP", "EXPM1", "FLOOR", "LOG", "LOG1P", "MAXIMUM", "MINIMUM", "SQRT"]
)

for _name in "exp expm1 floor log log1p maximum minimum sqrt".split():  # noqa: SIM905
    RULES[_name] = functools.partial(apply, Code[_name.upper()])
for _name in "atan2 cos digamma erf erfc lgamma sin tanh".split():  # noqa: SIM905
    RULES[_name] = functools.partial(apply, Code[_name.upper()])

RULES.update(
    add=lambda a, b, alpha=1: a + a.lift(b) * alpha,
    sub=lambda a, b, alpha=1: a - a.lift(b) * alpha,
    rsub=lambda a, b, alpha=1: b - a * alpha,
    mul=lambda a, b: a * b,
    addcmul=lambda x, a, b, value=1: x + value * a * b,
    addcdiv=lambda x, a, b, value=1: x + value * a / b,
    lerp=lambda a, b, w: where(abs(a.lift(w)) < 0.5, a + w * (b - a), b - (b - a) * (1 - w)),
    neg=lambda x: -x,
    abs=abs,
    reciprocal=lambda x: 1 / x,
    rsqrt=lambda x: 1 / sqrt(x),
    ceil=lambda x: -floor(-x),
    log2=lambda x: log(x) / math.log(2),
    log10=lambda x: log(x) / math.log(10),
    exp2=lambda x: apply(Code.POWER, 2, x),
    tan=lambda x: apply(Code.SIN, x) / apply(Code.COS, x),
    atan=lambda x: apply(Code.ATAN2, x, 1),
    asin=lambda x: apply(Code.ATAN2, x, sqrt((1 - x) * (1 + x))),
    acos=lambda x: apply(Code.ATAN2, sqrt((1 - x) * (1 + x)), x),
    sinh=lambda x: (expm1(x) - expm1(-x)) / 2,
    cosh=lambda x: (exp(x) + exp(-x)) / 2,
    atanh=lambda x: (log1p(x) - log1p(-x)) / 2,
    lt=lambda a, b: a < b,
    le=lambda a, b: a <= b,
    gt=lambda a, b: a > b,
    ge=lambda a, b: a >= b,
    eq=lambda a, b: a == b,
    ne=lambda a, b: a != b,
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == math.inf,
    isposinf=lambda x: x == math.inf,
    isneginf=lambda x: x == -math.inf,
    logical_not=lambda x: x == 0,
    logical_and=lambda a, b: ~((a == 0) | (b == 0)),
    logical_or=lambda a, b: ~((a == 0) & (b == 0)),
    logical_xor=lambda a, b: (a == 0) != (b == 0),
    where=where,
    masked_fill=lambda x, mask, value: where(mask, value, x),
    clamp_min=maximum,
    clamp_max=minimum,
    relu=lambda x: maximum(x, 0),
    threshold_backward=lambda grad, x, threshold: where(x <= threshold, 0, grad),
    leaky_relu=lambda x, slope=0.01: where(x > 0, x, x * slope),
    leaky_relu_backward=lambda grad, x, slope, _: where(x > 0, grad, grad * slope),
    tanh_backward=lambda grad, y: grad * (1 - y * y),
    sigmoid_backward=lambda grad, y: grad * (1 - y) * y,
    silu=lambda x: x / (1 + exp(-x)),
    log_sigmoid_forward=lambda x: (log_sigmoid(x), x),  # the second is a buffer for backward
    xlogy=lambda x, y: _times_log(x, y, log),
    special_xlog1py=lambda x, y: _times_log(x, y, log1p),
)

FLAG_RULES: dict[str, Callable[..., Value]] = {
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a != b,
    "bitwise_not": lambda x: ~x,
    "logical_and": lambda a, b: a & b,
    "add": lambda a, b, alpha=1: a | a.lift(b) * alpha,
}
"""For operations whose tensors are all boolean."""


@rule("div")
def divide(a: Value, b: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise NotImplementedError
    return a / b


@rule("pow")
def power(x: Any, exponent: Any) -> Value:
    if not isinstance(exponent, Value):
        if exponent == 0:
            return x.lift(1)
        if abs(exponent) in (0.5, 1, 2, 3):
            whole = functools.reduce(Value.__mul__, [x] * math.ceil(abs(exponent)))
            result = sqrt(x) if abs(exponent) == 0.5 else whole
            return result if exponent > 0 else 1 / result
    return apply(Code.POWER, x, exponent)


@rule("sign", "sgn")
def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


@rule("trunc")
def truncate(x: Value) -> Value:
    return sign(x) * floor(abs(x))


@rule("clamp")
def clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@rule("sigmoid")
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@rule("silu_backward")
def silu_backward(grad: Value, x: Value) -> Value:
    return grad * sigmoid(x) * (1 + x * (1 - sigmoid(x)))


@rule("log_sigmoid_backward")
def log_sigmoid_backward(grad: Value, x: Value, _: Value) -> Value:
    return grad * sigmoid(-x)


def log_sigmoid(x: Value) -> Value:
    return minimum(x, 0) - log1p(exp(minimum(x, -x)))


@rule("softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


@rule("softplus_backward")
def softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    z = exp(x * beta)
    return where(x * beta > threshold, grad, grad * z / (z + 1))


@rule("elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return scale * where(x > 0, x, alpha * expm1(x * input_scale))


@rule("elu_backward")
def elu_backward(
    grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    negative = x + alpha * scale if is_result else alpha * scale * exp(x * input_scale)
    return grad * where(x <= 0, negative * input_scale, scale)


@rule("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    return x * _normal_cdf(x, approximate)


@rule("gelu_backward")
def gelu_backward(grad: Value, x: Value, approximate: str = "none") -> Value:
    return grad * (_normal_cdf(x, approximate) + x * exp(x * x / -2) / math.sqrt(2 * math.pi))


def _normal_cdf(x: Value, approximate: str) -> Value:
    if approximate != "none":
        raise NotImplementedError
    return (1 + apply(Code.ERF, x * math.sqrt(0.5))) / 2


@rule("logit")
def logit(x: Value, eps: float | None = None) -> Value:
    x = x if eps is None else clamp(x, eps, 1 - eps)
    return log(x / (1 - x))


@rule("logit_backward")
def logit_backward(grad: Value, x: Value, eps: float | None = None) -> Value:
    outside = (x < (eps or 0)) | (x > 1 - (eps or 0))
    return where(outside, math.nan if eps is None else 0, grad / (x * (1 - x)))


@rule("logaddexp")
def log_add_exp(a: Value, b: Value) -> Value:
    gap = where(a == b, 0, minimum(a, b) - maximum(a, b))  # equal infinities have no difference
    return maximum(a, b) + log1p(exp(gap))


@rule("binary_cross_entropy_with_logits")
def cross_entropy(
    x: Value, target: Value, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Value:
    if weight is not None or pos_weight is not None or reduction:
        raise NotImplementedError
    return (1 - target) * x - log_sigmoid(x)


@rule("nan_to_num")
def nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    largest = 1.7976931348623157e308
    finite = where(x == math.inf, largest if posinf is None else posinf, x)
    finite = where(x == -math.inf, -largest if neginf is None else neginf, finite)
    return where(x == x, finite, nan or 0)


@rule("_is_all_true")
def validate(flags: Value) -> Value:
    """torch's distributions check their arguments with this, and raise if it is false."""
    require(flags)
    return flags.lift(1)


def _times_log(x: Any, y: Any, logarithm: Any) -> Value:
    y = x.lift(y) if isinstance(x, Value) else y
    x = y.lift(x)
    return where(x == 0, where(y == y, 0, y), x * logarithm(y))
