"""The failures that have an exit status of their own."""


class UserError(ValueError):
    """A mistake in the settings or the input. The message names the cause and the remedy."""


class DivergenceError(UserError):
    """The vectors blew up, which a lower learning rate cures."""


class GateError(RuntimeError):
    """The trained model missed a quality gate, and was not published."""
