"""product2vec with its defaults, beside popularity, counting, EASE and implicit's ALS.

    python benchmarks/baskets.py --retail FOLDER --groceries FILE --movielens FILE

With h the first 8 bytes of MD5, and a catalogue of the items in 5 training baskets or more:

baskets    A basket tests if h(id) % 10 is 0 or 1, is unused if it is 2, and otherwise trains. Its
           hidden item has the least h(id + "|" + item). A grocery basket's id is its line, from 0.
sessions   A pause of over 30 minutes ends a user's session, named user@start. It tests if
           h(name) % 5 is 0. Each of its last 8 movies is asked for with those before it.
updates    A model of the orders before --cut is updated on each of the next 12 days. Later
           baskets test, cut down to the first model's items.
customers  That first model lists 10 items that a customer has not bought, and the orders from
           --cut on say how many they then did.

EASE and ALS get their best of a few settings on the test itself, which flatters them.
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

import w2v_spark
from w2v_spark.cli.console import show_logs
from w2v_spark.core.ranking import standard_error, unpack
from w2v_spark.core.sentences import Sentences
from w2v_spark.model.recommend import baselines
from w2v_spark.model.recommend.metrics import Held, Hidden
from w2v_spark.model.recommend.trends import recent_sales
from w2v_spark.model.recommend.votes import Recommender
from w2v_spark.spark.session import spark_session

K, NIGHTS = 10, 12
EASE_PENALTIES = (50, 200, 800)
ALS_FACTORS_AND_ALPHAS = ((16, 1), (64, 1), (64, 10))
TESTS = ("baskets", "sessions", "updates", "customers")


def h(text):
    return int.from_bytes(hashlib.md5(text.encode()).digest()[:8])


def retail_lines(folder):
    files = sorted(folder.iterdir())
    lines = pd.concat(pd.read_csv(file, dtype=str, encoding_errors="replace") for file in files)
    is_sale = (lines[["Quantity", "UnitPrice"]].astype(float) > 0).all(axis=1)
    lines = lines[is_sale & ~lines.InvoiceNo.str.match("C") & lines.StockCode.str.match(r"\d{5}")]
    names = {"InvoiceNo": "basket", "InvoiceDate": "time", "CustomerID": "customer"}
    lines = lines.rename(columns=names).assign(item=lines.StockCode.str.upper())
    return lines[["item", *names.values()]].fillna("").reset_index(drop=True)


def grocery_lines(file):
    rows = enumerate(file.read_text(encoding="utf-8").splitlines())
    lines = [(str(number), item.strip()) for number, row in rows for item in row.split(",")]
    return pd.DataFrame(lines, columns=["basket", "item"])


def session_lines(file):
    lines = pd.read_csv(file, dtype={"userId": str, "movieId": str})
    lines["tie"] = (lines.userId + "|" + lines.movieId).map(h)
    lines = lines.sort_values(["userId", "timestamp", "tie"], ignore_index=True)
    starts = ~(lines.groupby("userId").timestamp.diff() <= 1800)
    names = (lines.userId + "@" + lines.timestamp.astype(str)).where(starts).ffill()
    return pd.DataFrame({"basket": names, "item": lines.movieId, "place": lines.index})


def listed(lines, by="basket"):
    return lines.drop_duplicates([by, "item"]).groupby(by).item.agg(list)


def encoded(baskets, model):
    ids = {word: row for row, word in enumerate(model.words)}
    return Sentences.from_lists([[ids[i] for i in basket if i in ids] for basket in baskets])


def matrix(baskets, size):
    ones = np.ones(len(baskets.ids), np.float32)
    return csr_matrix((ones, baskets.ids.copy(), baskets.offsets), (len(baskets), size))


def best_lacking(scores, queries):
    scores[queries.sentence_of_token, queries.ids] = -np.inf
    return np.argpartition(-scores, K, axis=1)[:, :K]


def ease(training, asked):
    """Steck's linear autoencoder: each item is regressed on all the others."""
    gram = (training.T @ training).toarray()
    for penalty in EASE_PENALTIES:
        inverse = np.linalg.inv(gram + penalty * np.eye(len(gram), dtype=np.float32))
        yield asked @ (-inverse / inverse.diagonal())


def als(training, asked):
    for factors, alpha in ALS_FACTORS_AND_ALPHAS:
        model = AlternatingLeastSquares(factors, alpha=alpha, num_threads=1, random_state=0)
        model.fit(training, show_progress=False)
        yield model.recalculate_user(np.arange(asked.shape[0]), asked) @ model.item_factors.T


def peers(training, queries, size, is_ordered=False):
    """Each method's lists, once for each of its settings."""
    masses, everything = baselines.masses_of(training, size), np.arange(size)
    counted = baselines.rank_by_counting(training, queries, masses, everything, K, is_ordered)
    counts = np.bincount(training.ids, minlength=size)
    lists = {"popularity": [baselines.rank_by_popularity(counts, queries, K)]}
    lists |= {name: [unpack(keys)[0]] for name, keys in counted.items()}
    for name, method in (("EASE", ease), ("ALS", als)):
        tried = method(matrix(training, size), matrix(queries, size))
        lists[name] = [best_lacking(scores, queries) for scores in tried]
    return lists


def report(test, lists, wanted, divisor=1):
    """A row for each method: the hit rate or, with K as the divisor, the precision."""
    wanted = wanted.to_lists()
    for method, tried in lists.items():
        found = [np.array(list(map(np.isin, each, wanted))).sum(axis=1) / divisor for each in tried]
        best = max(found, key=np.mean)
        figures = f"{best.mean():.3f} | {standard_error(best):.3f}"
        print(f"| {test} | {len(wanted):,} | {method} | {figures} |", flush=True)


def complete(test, model, training, queries, hidden, is_ordered=False):
    baskets = encoded([basket for basket in listed(training) if len(basket) > 1], model)
    lists = {"model": [Recommender.of(model).rank(queries, K)[0]]}
    lists |= peers(baskets, queries, len(model), is_ordered)
    report(test, lists, Sentences.from_lengths(hidden, np.ones_like(hidden)))


def hide_one(lines, model):
    held = [Held(key, items, []) for key, items in listed(lines).items()]
    hidden = Hidden.of(held, model.words, is_ordered=False)
    return hidden.queries, hidden.wanted


def basket_test(train, name, lines):
    tenth = lines.basket.map(h) % 10
    training = lines.loc[tenth > 2, ["basket", "item"]]
    model = train(training)
    complete(name, model, training, *hide_one(lines[tenth < 2], model))


def session_test(train, lines):
    tests = lines.basket.map(h) % 5 == 0
    model = train(lines[~tests], order_column="place")
    sessions = encoded(listed(lines[tests]), model).to_lists()
    cuts = [(ids, end) for ids in sessions for end in range(max(1, len(ids) - 8), len(ids))]
    queries = Sentences.from_lists([ids[:end] for ids, end in cuts])
    hidden = np.array([ids[end] for ids, end in cuts])
    complete("MovieLens, next movie", model, lines[~tests], queries, hidden, is_ordered=True)


def update_test(train, first, lines, cut, folder):
    day = lines.time.str[:10]
    nights, model = sorted(set(day[day >= cut]))[:NIGHTS], first
    for night in nights:
        model.save(folder / night)
        model = train(lines[day == night], init_from=folder / night, time_column="time")
    queries, hidden = hide_one(lines[day > nights[-1]], first)
    complete("Retail, later baskets", first, lines[day < cut], queries, hidden)
    rows = encoded([first.words], model).ids
    ranked, _ = Recommender.of(model).rank(queries.translate(rows), K)
    wanted = Sentences.from_lengths(rows[hidden], np.ones_like(hidden))
    report("Retail, later baskets", {f"model after {len(nights)} updates": [ranked]}, wanted)
    baskets = listed(lines[day <= nights[-1]])
    counts = baskets[baskets.map(len) > 1].explode().value_counts()
    admitted = set(counts.index[counts >= 5]) - set(first.words)
    joined = f"{len(admitted & set(model.words))} of {len(admitted)}"
    print(f"| Retail, new items of a retrain | | joined by updates | {joined} | |")


def customer_test(model, lines, cut):
    lines = lines[(lines.customer != "") & lines.item.isin(model.words)]
    past = lines[lines.time < cut].drop_duplicates(["basket", "item"]).sort_values("time")
    bought, later = listed(past, "customer"), listed(lines[lines.time >= cut], "customer")
    new = {who: set(items) - set(bought[who]) for who, items in later.items() if who in bought}
    new = {who: items for who, items in sorted(new.items()) if items}
    asked = past[past.customer.isin(new)].sort_values("customer", kind="stable")
    ages = asked.groupby("customer").time.rank(method="dense", ascending=False).astype(int)
    histories = encoded(asked.groupby("customer").item.agg(list), model)
    ranked, _ = Recommender.of(model, history=True).rank(histories, K, ages=ages.to_numpy())
    queries = encoded(bought[list(new)], model)
    lists = {"model": [ranked], **peers(encoded(bought, model), queries, len(model))}
    lists["recent best sellers"] = [baselines.rank_by_popularity(recent_sales(model), queries, K)]
    report("Retail, next purchases", lists, encoded(new.values(), model), divisor=K)


def run(train, arguments):
    tests, cut = set(arguments.tests), arguments.cut
    retail = retail_lines(arguments.retail) if arguments.retail else None
    if "baskets" in tests and retail is not None:
        basket_test(train, "Retail", retail)
    if "baskets" in tests and arguments.groceries:
        basket_test(train, "Groceries", grocery_lines(arguments.groceries))
    if "baskets" in tests and arguments.movielens:
        ratings = session_lines(arguments.movielens)
        basket_test(train, "MovieLens, sessions as sets", ratings)
        users = ratings.assign(basket=ratings.basket.str.split("@").str[0])
        basket_test(train, "MovieLens, users as sets", users)
    if "sessions" in tests and arguments.movielens:
        session_test(train, session_lines(arguments.movielens))
    if tests & {"updates", "customers"} and retail is not None:
        first = train(retail[retail.time < cut], time_column="time", customer_column="customer")
        if "customers" in tests:
            customer_test(first, retail, cut)
        if "updates" in tests:
            with tempfile.TemporaryDirectory() as folder:
                update_test(train, first, retail, cut, Path(folder))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--retail", type=Path, help="UCI Online Retail: a folder of CSV files")
    parser.add_argument("--groceries", type=Path, help="the file with a basket a line")
    parser.add_argument("--movielens", type=Path, help="the file of ratings")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS)
    parser.add_argument("--cut", default="2011-11-01", help="the first day after training")
    parser.add_argument("--settings", type=json.loads, default={}, help='such as {"dim": 256}')
    parser.add_argument("--master")
    arguments = parser.parse_args()
    if not (arguments.retail or arguments.groceries or arguments.movielens):
        parser.error("give --retail, --groceries or --movielens")
    show_logs()
    print("| test | queries | method | hit rate or precision at 10 | standard error |")
    print("| --- | --- | --- | --- | --- |")
    with spark_session(arguments.master) as spark, tempfile.TemporaryDirectory() as folder:

        def train(lines, **settings):
            lines.to_parquet(file := tempfile.mkstemp(".parquet", dir=folder)[1], index=False)
            settings |= {"basket_column": "basket", "item_column": "item"} | arguments.settings
            return w2v_spark.train(spark.read.parquet(file), w2v_spark.Settings(**settings))

        run(train, arguments)


if __name__ == "__main__":
    main()
