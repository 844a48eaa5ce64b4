"""The names of a model's markers."""

from w2v_spark.model.folder.files import MANIFEST, SUCCESS

__all__ = ["MANIFEST", "SUCCESS"]
