"""Loading a `Model` from our own format."""

import os

from w2v_spark.model.folder.finding import read_model
from w2v_spark.model.model import Model


def load(path: str | os.PathLike[str], *, lazy: bool | None = None) -> Model:
    """The model in a folder. It needs neither Spark nor Java.

    Args:
        path: The folder, or its URI.
        lazy: Read a matrix only when it is used. Unset: for models over 1 GiB.

    Example:
        >>> w2v_spark.load("shop").recommend(["TEA"])
    """
    return Model(**read_model(os.fspath(path), lazy))
