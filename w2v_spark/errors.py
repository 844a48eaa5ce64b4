"""The failures that have an exit status of their own."""


class UserError(ValueError):
    """A mistake in the settings or the input. The message names the cause and the remedy."""


class DeadEndError(UserError):
    """Training went wrong, and would again with the same settings."""


class NothingToLearnError(UserError):
    """The corpus has no two words that meet."""


class GateError(RuntimeError):
    """The trained model missed a quality gate, and was not published."""
