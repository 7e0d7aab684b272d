"""Deviances and negative log-likelihoods as ``torch.nn`` losses."""

from pyrocount.losses.any_distribution import NLLLoss
from pyrocount.losses.deviance import (
    CompoundPoissonLoss,
    GammaLoss,
    InverseGaussianLoss,
    PoissonDevianceLoss,
    PoissonLikelihoodRatioLoss,
    TweedieLoss,
)
from pyrocount.losses.functional import nb2_deviance, poisson_deviance, tweedie_deviance
from pyrocount.losses.likelihood import (
    NegativeBinomialNLLLoss,
    TweedieNLLLoss,
    ZeroInflatedPoissonNLLLoss,
)

__all__ = [
    "CompoundPoissonLoss",
    "GammaLoss",
    "InverseGaussianLoss",
    "NLLLoss",
    "NegativeBinomialNLLLoss",
    "PoissonDevianceLoss",
    "PoissonLikelihoodRatioLoss",
    "TweedieLoss",
    "TweedieNLLLoss",
    "ZeroInflatedPoissonNLLLoss",
    "nb2_deviance",
    "poisson_deviance",
    "tweedie_deviance",
]
