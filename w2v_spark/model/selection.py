"""Which words or items an answer may list: `only`, `exclude` and `category`."""

import csv
import difflib
import logging
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from w2v_spark import storage
from w2v_spark.core.arrays import Bools
from w2v_spark.errors import UserError
from w2v_spark.model.arguments import Word, as_word
from w2v_spark.model.contents import Contents
from w2v_spark.model.lookup import loosely
from w2v_spark.storage.table_formats import refuse_table_files
from w2v_spark.storage.texts import read_lines

log = logging.getLogger(__name__)

# One, several, or None for no rule.
Choice = Word | Iterable[Word] | None
_ID_COLUMNS = ("word", "id", "item", "item_id")


def allowed_rows(
    model: Contents, only: Choice = None, exclude: Choice = None, category: Choice = None
) -> Bools | None:
    """The rows that pass every rule, or None without rules. Unknown ids are ignored."""
    if only is None and exclude is None and category is None:
        return None
    allowed = np.ones(len(model), np.bool_) if only is None else _marked(model, _listed(only))
    if exclude is not None:
        allowed &= ~_marked(model, _listed(exclude))
    if category is not None:
        allowed &= _in_categories(model, _listed(category))
    return allowed


def read_ids(path: str) -> list[str]:
    """The ids in a text file of one a line, or in a CSV, TSV or Parquet table.

    In a table they are the column `word`, `id`, `item` or `item_id`, or else the first.
    """
    ending = path.partition("?")[0].rpartition(".")[2].lower()
    if ending == "parquet" or storage.kind(path) == "folder":
        return _parquet_ids(path)
    lines = [line for line in read_lines(path, "list of ids") if line.strip()]
    if ending in ("csv", "tsv") and lines:
        separator = "\t" if ending == "tsv" else max(",;\t|", key=lines[0].count)
        try:
            rows = list(csv.reader(lines, delimiter=separator, strict=True))
        except csv.Error as error:
            raise UserError(
                f"The list of ids {storage.redact(path)} is not CSV: {error}. Mend its quotes, "
                "or give a .txt file with an id on each line."
            ) from None
        column = _id_column(rows[0])
        rows = rows if column is None else rows[1:]
        lines = [row[column or 0] for row in rows if len(row) > (column or 0)]
    return [line.strip() for line in lines if line.strip()]


def warn_if_all_unknown(model: Contents, ids: list[str], source: str) -> None:
    """A list of which no id counts has most likely the wrong column or spelling."""
    if ids and not _marked(model, ids).any():
        log.warning(
            "The model has none of the ids of %s, such as %r; its own are like %r. "
            "Check their spelling. Of a file's columns, `id` is read, or else the first.",
            *(source, ids[-1], model.word_array[0].as_py()),
        )


def _parquet_ids(path: str) -> list[str]:
    shown, files = storage.redact(path), [path]
    if storage.kind(path) != "file":
        names = sorted(storage.list_files(path))
        visible = (name for name in names if not any(p[0] in "._" for p in name.split("/")))
        files = [storage.join(path, name) for name in visible]
    if not files:
        raise UserError(f"There is no list of ids at {shown}. Give a file, or a Parquet folder.")
    refuse_table_files(
        files,
        "Save its ids in a file of their own, or give the table's top folder to a bulk job, which "
        "reads it through Spark.",
    )
    ids: list[str] = []
    for file in files:
        try:
            table = storage.read_table(file)
        except (ValueError, pa.ArrowException):
            raise UserError(
                f"{storage.redact(file)} is not Parquet. Give a Parquet table, or one text file."
            ) from None
        ids += map(as_word, table[_id_column(table.column_names) or 0].drop_null().to_pylist())
    return ids


def _id_column(header: list[str]) -> int | None:
    names = list(map(loosely, header))
    return next((names.index(name) for name in _ID_COLUMNS if name in names), None)


def _listed(choice: Word | Iterable[Word]) -> list[str]:
    # Iterating over a table gives its columns, which would match nothing in silence.
    if hasattr(choice, "columns"):
        raise UserError("A rule takes ids, not a whole table. Give one column, as table['id'].")
    is_one = isinstance(choice, str) or not isinstance(choice, Iterable)
    return list(map(as_word, [choice] if is_one else choice))  # type: ignore[arg-type]


def _marked(model: Contents, words: list[str]) -> Bools:
    rows = model._lookup.find_all(words)
    marked = np.zeros(len(model), np.bool_)
    marked[rows[rows >= 0]] = True
    return marked


def _in_categories(model: Contents, names: list[str]) -> Bools:
    categories = model._lookup.groups("category")
    if not categories.named:
        raise UserError(
            "This model's items have no categories. Train with --category-column, "
            "or name the items with --only."
        )
    marked = np.zeros(len(model), np.bool_)
    for name in names:
        if not len(members := categories.members(name)):
            near = difflib.get_close_matches(loosely(name), categories.named, n=5, cutoff=0)
            raise UserError(
                f"No item has the category {name!r}. The nearest are {', '.join(map(repr, near))}."
            )
        marked[members] = True
    return marked
