"""The recipe of docs/serving.md beside `recommend`, on the retail test of baskets.py.

python -m benchmarks.serving --retail FOLDER
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np

import w2v_spark
from w2v_spark.model.formats.serving import export_serving
from w2v_spark.model.search import unit_rows


def documented_shop():
    """The class as the page has it, so that what is measured is what a reader copies."""
    page = Path(__file__).parents[1].joinpath("docs/serving.md").read_text(encoding="utf-8")
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], names := {})
    return names["Shop"]


def trained_and_asked(folder):
    """A model of the training baskets, and each test basket with the item taken out of it."""
    from benchmarks.baskets import h, hide_one, retail_lines
    from w2v_spark.spark.session import spark_session

    lines = retail_lines(folder)[["basket", "item"]]
    tenth = lines.basket.map(h) % 10
    with spark_session() as spark:
        settings = w2v_spark.Settings(basket_column="basket", item_column="item")
        model = w2v_spark.train(spark.createDataFrame(lines[tenth > 2]), settings)
    queries, hidden = hide_one(lines[tenth < 2], model)
    pairs = zip(queries.to_lists(), hidden, strict=True)
    return model, [([model.words[row] for row in rows], model.words[last]) for rows, last in pairs]


def report(model, asked):
    unit = unit_rows(model.vectors)
    with tempfile.TemporaryDirectory() as folder:
        export_serving(model, path := f"{folder}/shop.parquet")
        exact, approximate, thorough = (
            documented_shop()(path, kind) for kind in ("Flat", "HNSW32", "HNSW32")
        )
    thorough.index.hnsw.efSearch = 200

    def by_mean(basket):
        rows = [exact.rows[item] for item in basket]
        cosines = unit @ model.vectors[rows].mean(axis=0)
        cosines[rows] = -np.inf
        return [(model.words[row], 0) for row in np.argsort(-cosines)[:10]]

    methods = {
        "`recommend`": model.recommend,
        "the recipe": exact.recommend,
        'the recipe, `index_kind="HNSW32"`': approximate.recommend,
        "the same, `index.hnsw.efSearch = 200`": thorough.recommend,
        "cosine to the mean vector": by_mean,
    }
    print(f"{len(asked):,} queries, {len(model):,} items\n")
    print("| method | hit rate at 10 | share of `recommend`'s lists |\n| --- | --- | --- |")
    wanted = None
    for name, method in methods.items():
        lists = [{item for item, _ in method(basket)} for basket, _ in asked]
        wanted = wanted or lists
        hits = np.mean([hidden in found for found, (_, hidden) in zip(lists, asked, strict=True)])
        shared = np.mean([len(a & b) / len(b) for a, b in zip(lists, wanted, strict=True)])
        print(f"| {name} | {hits:.3f} | {shared:.3f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--retail", type=Path, required=True, help="the folder of daily CSV files")
    report(*trained_and_asked(parser.parse_args().retail))
