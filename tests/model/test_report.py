import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.model.samples import random_model, shop_model
from w2v_spark.model.report import render_report
from w2v_spark.model.report.projection import project
from w2v_spark.model.search import unit_rows

MARKUP = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<b>bold</b>&amp;",
    "<!--",
    "{{7*7}}%{x}",
]
WORDS = [*MARKUP, "tiếng_việt", "汉字", *(f"w{number}" for number in range(60))]

# Uses the page as a person would, and leaves what it saw in the title.
VISIT = """<script>
const pause = () => new Promise((done) => setTimeout(done, 100));
const texts = (query) => [...document.querySelectorAll(query)].map((node) => node.textContent);
const span = () => byId("map").layout.xaxis.range[1] - byId("map").layout.xaxis.range[0];
(async () => {
  await pause();
  const seen = { searches: {}, whole: span(),
                 points: texts("#map .trace:first-child .point").length,
                 loss: texts("#loss .point").length, speed: texts("#speed .point").length };
  for (const typed of %s) {
    byId("search").value = typed;
    byId("search").dispatchEvent(new Event("input"));
    await pause();
    seen.searches[typed] = { chosen: texts("#chosen")[0], labels: texts("#map text"), span: span(),
                             near: texts("#near button"), found: texts("#found")[0] };
  }
  byId("reset").click();
  await pause();
  seen.reset = span();
  document.querySelector("#map .nsewdrag").dispatchEvent(
    new WheelEvent("wheel", { deltaY: -100, clientX: 300, clientY: 400, bubbles: true }));
  await pause();
  Object.assign(seen, { scrolled: span(), ran: window.ran ?? null, text: document.body.innerText,
                        images: document.images.length,
                        requests: performance.getEntriesByType("resource").length });
  document.title = JSON.stringify(seen);
})();
</script>"""


def visit(page, searches):
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("needs Chromium: apt-get install chromium")
    copy = page.with_name("visited.html")
    copy.write_bytes(
        page.read_bytes() + (VISIT % json.dumps(searches).replace("<", r"\x3c")).encode()
    )
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,1000", *offline]
    flags += [f"--user-data-dir={page.parent}/profile", "--virtual-time-budget=10000", "--dump-dom"]
    done = subprocess.run([browser, *flags, copy.as_uri()], capture_output=True, timeout=120)
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", done.stdout.decode())[1]))


def test_the_report_works_offline_and_tokens_stay_text(tmp_path, run_cli):
    model = random_model(WORDS, tokenizer="tokens")
    rounds = [
        {"round": n, "tokens": 5000, "seconds": 0.5, "loss": 3 / n if n else None} for n in range(4)
    ]
    basket = {
        "method": "model",
        "k": 10,
        "hit_rate": 0.281,
        "ndcg": 0.2,
        "coverage": 1,
        "queries": 9,
    }
    model.manifest.update(
        rounds=rounds, corpus={"rows": 12345}, settings={"input": MARKUP}, baskets=[basket]
    )
    model.save(tmp_path / "model")
    (tmp_path / "pairs.txt").write_text("w1 w2 1\nw1 w3 2\nw1 unknown 3")
    _, out, _ = run_cli("report", tmp_path / "model", "--evaluate", tmp_path / "pairs.txt")
    assert out == f"{tmp_path}/model.html\n"

    searches = {word: word for word in (*MARKUP, "汉字")} | {"TIENG VIET": "tiếng_việt"}
    seen = visit(tmp_path / "model.html", [*searches, "absent"])
    assert (seen["ran"], seen["images"], seen["requests"]) == (None, 0, 0)
    assert (seen["points"], seen["loss"], seen["speed"]) == (len(WORDS), 3, 4)
    for typed, word in searches.items():
        result = seen["searches"][typed]
        assert result["chosen"] == word
        assert any(label.startswith(word[:28]) for label in result["labels"])
        assert result["near"] == [match.word for match in model.most_similar(word, k=8)]
        assert result["span"] < seen["whole"] / 2
    assert seen["searches"]["absent"]["found"] == "Not on the map"
    assert seen["scrolled"] < seen["reset"] == seen["whole"]
    for text in ("12,345", "pairs.txt", "2 of 3", "0.281", "10.0K", *MARKUP):
        assert text in seen["text"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("words", "dim"), [(1, 1), (2, 8), (4, 1), (30, 2)])
def test_a_bare_model_of_any_size_gets_a_map(words, dim):
    model = random_model(words, dim, manifest={})
    model.vectors[0] = 0
    data = re.search(r'application/json">(.*?)</script>', render_report(model, "bare"))[1]
    places = [(point["x"], point["y"]) for point in json.loads(data)["map"]]
    assert len(places) == words
    assert np.abs(places).max() <= 1


def test_items_are_shown_by_name():
    assert "<bdi>Tea Pot</bdi>" in render_report(shop_model(), "shop")


def test_the_map_keeps_planted_groups_together():
    random, groups = np.random.default_rng(0), np.arange(240) % 12
    places = project(unit_rows(np.eye(30)[groups] + random.normal(0, 0.1, (240, 30))))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    assert (groups[np.argsort(distances)[:, 1:6]] == groups[:, None]).mean() > 0.98


def test_words_without_groups_still_spread_over_the_map():
    assert project(unit_rows(random_model(100).vectors)).std(axis=0).min() > 0.2
