"""Loading a `Model` from our own format."""

import os

from w2v_spark.model.folder.finding import read_model
from w2v_spark.model.model import Model


def load(path: str | os.PathLike[str], *, lazy: bool | None = None) -> Model:
    """The model in a folder, given as a path or a URI. It needs neither Spark nor Java.

    With `lazy`, a matrix is read only when it is used. By default that goes for models over 1 GiB.
    """
    return Model(**read_model(os.fspath(path), lazy))
