"""A frame and a formula, or arrays, to checked matrices and a spec that saves as JSON."""

from pyrocount.design.arrays import check_same_order, read_numbers
from pyrocount.design.checks import require
from pyrocount.design.evaluate import Evaluator, learn_states
from pyrocount.design.frames import Frame, is_frame, read_once
from pyrocount.design.groups import GroupIndex, Grouping
from pyrocount.design.learn import build_design, predictors_of
from pyrocount.design.levels import Factor
from pyrocount.design.matrix import DesignMatrix
from pyrocount.design.spec import Design, DesignSpec, check_reference
from pyrocount.design.syntax import Bar, Call, Node
from pyrocount.design.terms import FixedTerm

__all__ = [
    "Bar",
    "Call",
    "Design",
    "DesignMatrix",
    "DesignSpec",
    "Evaluator",
    "Factor",
    "FixedTerm",
    "Frame",
    "GroupIndex",
    "Grouping",
    "Node",
    "build_design",
    "check_reference",
    "check_same_order",
    "is_frame",
    "learn_states",
    "predictors_of",
    "read_numbers",
    "read_once",
    "require",
]
