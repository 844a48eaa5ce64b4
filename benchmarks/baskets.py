"""Basket completion on UCI Online Retail and the Groceries baskets, through the whole pipeline.

    python benchmarks/baskets.py --retail FOLDER --groceries FILE

With h the first 8 bytes of MD5, a basket tests if h(id) % 10 is 0 or 1, validates if it is 2, and
otherwise trains. A grocery basket's id is its line number, from 0. The catalogue is the items of
5 training baskets or more. The hidden item is the one with the least h(id + "|" + item).
"""

import argparse
import json
import time
from pathlib import Path

from pyspark.sql import functions as sql

import w2v_spark
from w2v_spark.cli.console import show_logs
from w2v_spark.settings import Settings
from w2v_spark.spark.session import spark_session

SPLITS = {"test": [0, 1], "validation": [2]}


def retail_lines(spark, folder):
    lines = spark.read.csv(str(folder), header=True, escape='"').where(
        "InvoiceNo not like 'C%' and double(Quantity) > 0 and double(UnitPrice) > 0 "
        "and StockCode rlike '^[0-9]{5}'"
    )
    return lines.selectExpr("InvoiceNo as basket", "upper(StockCode) as item")


def grocery_lines(spark, file):
    rows = enumerate(file.read_text(encoding="utf-8").splitlines())
    lines = [(str(number), item) for number, row in rows for item in row.split(",")]
    return spark.createDataFrame(lines, "basket string, item string")


def score(lines, split, overrides):
    """The split is handed to the pipeline as a time: 0 trains, and a later one is held out."""
    tenth = sql.conv(sql.substring(sql.md5("basket"), 1, 16), 16, 10).cast("decimal(20)") % 10
    is_held = tenth.isin(SPLITS[split])
    lines = lines.where(is_held | (tenth > 2)).withColumn("time", is_held.cast("int") * 10**9)
    settings = Settings(
        basket_column="basket",
        item_column="item",
        time_column="time",
        holdout_after="2000-01-01",
        **{"partitions": 8} | overrides,
    )
    return w2v_spark.train(lines, settings).manifest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--retail", type=Path, help="the folder of daily CSV files")
    parser.add_argument("--groceries", type=Path, help="the file with a basket a line")
    parser.add_argument("--split", choices=SPLITS, default="test", help="tune on validation only")
    parser.add_argument("--settings", type=json.loads, default={}, help='such as {"dim": 256}')
    parser.add_argument("--master")
    arguments = parser.parse_args()
    if not (arguments.retail or arguments.groceries):
        parser.error("give --retail, --groceries or both")
    show_logs()
    print("| data | queries | method | hit rate at 10 | NDCG | coverage | partitions | seconds |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    with spark_session(arguments.master) as spark:
        for name, read in (("retail", retail_lines), ("groceries", grocery_lines)):
            if path := getattr(arguments, name):
                started = time.monotonic()
                manifest = score(read(spark, path), arguments.split, arguments.settings)
                run = f"{manifest['plan']['partitions']} | {time.monotonic() - started:.0f}"
                for row in manifest["baskets"]:
                    figures = " | ".join(f"{row[n]:.3f}" for n in ("hit_rate", "ndcg", "coverage"))
                    cost = run if row["method"] == "model" else " | "
                    cells = f"{name} | {row['queries']:,} | {row['method']} | {figures} | {cost}"
                    print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
