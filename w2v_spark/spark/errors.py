"""Reading Spark's failures."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from w2v_spark.errors import UserError


@contextmanager
def plain_user_errors() -> Iterator[None]:
    """Raise an executor's `UserError` as itself, not inside a Java stack trace."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as failure:
        if found := re.search(r"w2v_spark\.errors\.UserError: (.+)", str(failure)):
            raise UserError(found[1]) from None
        raise
