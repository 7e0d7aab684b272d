from pyrocount.design import Frame, build_design
from pyrocount.design.gather import alone
from pyrocount.glm.predictor import Predictor
from pyrocount.terms.registry import learn_terms


def predictor(formula, data):
    """All of a formula, with its bars and calls."""
    spec = build_design(formula, data).spec
    return Predictor("mean", spec, learn_terms(spec, "", Frame(data), alone, {}))


def groups(learned, data):
    """Each row's position among a predictor's groups, and those with the new ones appended."""
    return learned.special[0].grouping.index(Frame(data), extend=True)
