"""The package's own warning."""


class ConvergenceWarning(UserWarning):
    """A fit should not be trusted as it stands. The message says why, and what to try."""
