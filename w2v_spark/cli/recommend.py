"""The `recommend` command. For one basket it needs neither Spark nor the settings' library."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from w2v_spark.cli.results import AsJson, described, print_json, print_matches
from w2v_spark.errors import UserError
from w2v_spark.model import load

_BULK = Parameter(group=Group("In bulk, on Spark"), negative=(), show_default=False)
Text = Annotated[str | None, _BULK]
Switch = Annotated[bool | None, _BULK]


def recommend_command(
    model: str,
    /,
    *items: str,
    k: Annotated[int | None, Parameter(name=["--k", "-k"])] = None,
    popularity: float | None = None,
    json: AsJson = False,
    output: Text = None,
    overwrite: Switch = None,
    input: Annotated[list[str] | None, _BULK] = None,
    basket_column: Text = None,
    item_column: Text = None,
    baskets: Switch = None,
    config: Annotated[Path | None, _BULK] = None,
    **reading: Annotated[str, _BULK],
) -> None:
    """Complete a basket, or every basket of a table.

    Args:
        model: The model's folder.
        items: The basket. An item may be given by its name.
        k: How many to list. Unset: 10.
        popularity: From 0 to 2; higher favours best sellers. Unset: as set in training.
        output: The folder for a Parquet table. With no input: what each item is bought with.
        overwrite: Replace the table in the output folder.
        input: A file, a folder or a glob of baskets. Repeatable.
        basket_column: In order lines: the order.
        item_column: In order lines: the item's id.
        baskets: Each row is a basket: an array of ids, or a line of delimited ids.
        config: A TOML job file with these settings as keys. A flag beats it.
        reading: --master, and the flags with which `train` reads and groups: --table, --format,
            --where, --text-column, --delimiter, --session-gap and so on.
    """
    named = {"output": output, "overwrite": overwrite, "input": input, "baskets": baskets}
    named |= {"basket_column": basket_column, "item_column": item_column}
    bulk: dict[str, Any] = {name.replace("-", "_"): value for name, value in reading.items()}
    bulk |= {name: value for name, value in named.items() if value is not None}
    if items and (bulk or config):
        flag = next(iter(bulk), "config").replace("_", "-")
        raise UserError(f"--{flag} does not go with named items. See w2v-spark recommend --help.")
    if bulk or config:
        from w2v_spark.cli.recommend_bulk import recommend_in_bulk

        scoring = {"k": k, "popularity": popularity}
        recommend_in_bulk(model, config, bulk | {n: v for n, v in scoring.items() if v is not None})
        return
    if not items:
        raise UserError("Name the basket's items, or give --output DIR for a whole table.")
    loaded = load(model)
    matches = described(loaded, loaded.recommend(items, 10 if k is None else k, popularity))
    if json:
        print_json({"query": [loaded.describe(item)["word"] for item in items], "matches": matches})
    else:
        print_matches(matches)
