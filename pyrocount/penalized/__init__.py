"""Elastic-net paths and cross-validation for log-link GLMs, with glmnet's objective."""

from pyrocount.penalized.cv import ElasticNetCV, elastic_net_cv
from pyrocount.penalized.path import ElasticNetPath, elastic_net

__all__ = ["ElasticNetCV", "ElasticNetPath", "elastic_net", "elastic_net_cv"]
