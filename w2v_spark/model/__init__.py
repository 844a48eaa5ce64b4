"""A trained model without Spark: its files, queries, scores, exports and report.

`Contents` is what a model holds, and `Manifest` its record of how it was made. `folder/`, `fits/`
and `scores/` work on `Contents`. `Model` adds the methods that call them, and `formats/` and
`report/` use the `Model`.
"""

from w2v_spark.model.contents import Tree
from w2v_spark.model.formats.store import load
from w2v_spark.model.model import Match, Model

__all__ = ["Match", "Model", "Tree", "load"]
