"""The package's own warnings."""


class ConvergenceWarning(UserWarning):
    """A fit should not be trusted as it stands. The message says why, and what to try."""


class MisfitWarning(UserWarning):
    """The model does not suit the data, so its intervals or predictions mislead."""


class SlowModelWarning(UserWarning):
    """Part of a Pyro model, or all of it, has to run in Python while it is sampled."""
