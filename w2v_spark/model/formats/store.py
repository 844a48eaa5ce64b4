"""Our own format: loading a `Model`, and publishing one."""

import os

from w2v_spark.model.folder.finding import read_manifest, read_model, read_record
from w2v_spark.model.folder.publishing import check_output, finish_publishing, publish
from w2v_spark.model.model import Model

__all__ = ["check_output", "finish_publishing", "load", "publish", "read_manifest", "read_record"]


def load(path: str | os.PathLike[str], *, lazy: bool | None = None) -> Model:
    """The model in a folder, given as a path or a URI. It needs neither Spark nor Java.

    With `lazy`, a matrix is read only when it is used. By default that goes for models over 1 GiB.
    """
    return Model(**read_model(os.fspath(path), lazy))
