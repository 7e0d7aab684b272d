"""At least one use of each kind of term, for the tests that every term must pass."""

from typing import NamedTuple

from tests.glm.helpers import portfolio


class Example(NamedTuple):
    """A summand on ``portfolio()``; columns that make rows new to it; and the GLM's keywords."""

    text: str
    new: dict | None = None
    options: dict = {}


EXAMPLES = {
    "slopes": [
        Example("(x|site)", {"site": [0, 70, 70, 71]}),
        Example("(0 + area||crew)", {"crew": list("uqqr")}),
    ],
    "monotone": [Example('mo(x, "increasing", k=5)')],
    "group": [
        Example("(1|site)", {"site": [0, 70, 70, 71]}),
        Example("(1|area/crew)", {"area": list("AAXX"), "crew": list("uquu")}),
    ],
    "ar1": [Example("ar1(site, by=area)", {"site": [0, 8, -3, 5], "area": list("AABX")})],
    "rw": [Example("rw(site, step=0.5)")],
    "bym2": [
        Example(
            "bym2(site)",
            options={"graphs": {"site": {0: [1], 1: [0, 2], 2: [1], 3: [], 4: [5], 5: [4]}}},
        )
    ],
    "smooth": [Example("s(x, k=5, by=area)"), Example("te(x, w, k=3)")],
}


def frame():
    return portfolio(300)
