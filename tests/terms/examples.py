"""At least one use of each kind of term, for the tests that every term must pass."""

from typing import NamedTuple

from tests.glm.helpers import portfolio


class Example(NamedTuple):
    """A summand on ``portfolio()``; columns that make rows new to it; and the GLM's keywords."""

    text: str
    new: dict | None = None
    options: dict = {}


EXAMPLES = {
    "group": [
        Example("(1|site)", {"site": [0, 70, 70, 71]}),
        Example("(1|area/crew)", {"area": list("AAXX"), "crew": list("uquu")}),
    ],
}


def frame():
    return portfolio(300)
