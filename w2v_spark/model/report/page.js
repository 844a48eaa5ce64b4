"use strict";

const byId = (id) => document.getElementById(id);
const { map: points, rounds } = JSON.parse(byId("data").textContent);
const pointOf = new Map(points.map((point) => [point.word, point]));
const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5d677b" };
const colours = ["#4c6ef5", "#f08c00", "#12b886", "#e64980", "#7950f2",
                 "#15aabf", "#82c91e", "#fa5252", "#a9793d", "#868e96"];
const LABEL_LETTERS = 28;

// Plotly reads its strings as HTML.
const asText = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replace(/_/g, " ")
  .toLowerCase().replace(/đ/g, "d").trim();

function drawRounds(id, value, colour, yaxis) {
  const known = rounds.filter((round) => Number.isFinite(value(round)));
  if (!known.length) {
    if (byId(id)) byId(id).textContent = "Not recorded.";
    return;
  }
  const axis = { gridcolor: "#eef0f5", zeroline: false, fixedrange: true, automargin: true };
  Plotly.newPlot(id, [{
    x: known.map((round) => round.round), y: known.map(value),
    mode: known.length > 60 ? "lines" : "lines+markers", line: { color: colour, width: 2 },
    hovertemplate: "round %{x}: %{y:,.4~r}<extra></extra>",
  }], {
    font, margin: { l: 44, r: 8, t: 8, b: 36 }, yaxis: { ...axis, ...yaxis },
    xaxis: { ...axis, title: { text: "round" }, dtick: known.length < 10 ? 1 : undefined },
  }, { displayModeBar: false, responsive: true });
}

const map = byId("map");
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${font.family}`;
for (const point of points) {
  const letters = [...point.label];
  point.short = letters.slice(0, LABEL_LETTERS).join("") + (letters.length > LABEL_LETTERS ? "…" : "");
  point.width = ruler.measureText(point.short).width;
  point.keys = [folded(point.word), folded(point.label)];
}
let marked = [];

function wholeView(axis) {
  const values = points.map((point) => point[axis]);
  return [Math.min(...values) - 0.08, Math.max(...values) + 0.08];
}

// Label the marked points, then the frequent ones, wherever there is room at this zoom.
function drawLabels() {
  const [left, right] = map.layout.xaxis.range, [bottom, top] = map.layout.yaxis.range;
  const placed = [];
  for (const point of new Set([...marked, ...points])) {
    const x = (point.x - left) / (right - left) * map.clientWidth;
    const y = (point.y - bottom) / (top - bottom) * map.clientHeight;
    if (x < 0 || x > map.clientWidth || y < 0 || y > map.clientHeight) continue;
    const covers = (other) =>
      Math.abs(other.y - y) < 19 && Math.abs(other.x - x) < (other.point.width + point.width) / 2 + 12;
    if (!placed.some(covers)) placed.push({ point, x, y });
  }
  const labelled = placed.map(({ point }) => point);
  const label = (point) => marked.includes(point) ? `<b>${asText(point.short)}</b>` : asText(point.short);
  Plotly.restyle(map, {
    x: [marked, labelled].map((list) => list.map((point) => point.x)),
    y: [marked, labelled].map((list) => list.map((point) => point.y)),
    text: [[], labelled.map(label)],
  }, [1, 2]);
}

function show(point) {
  byId("chosen").textContent = point.label;
  byId("details").textContent = [
    point.word !== point.label && point.word,
    `rank ${point.rank.toLocaleString("en")}`,
    point.count && `seen ${point.count.toLocaleString("en")} times`,
  ].filter(Boolean).join(" · ");
  byId("near").replaceChildren(...point.near.map(([word, label, score]) => {
    const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
    const item = make("li");
    item.append(
      make("button", { textContent: label, disabled: !pointOf.has(word),
                       onclick: () => choose(pointOf.get(word), true) }),
      make("span", { textContent: score.toFixed(3), className: "cosine" }));
    return item;
  }));
}

function choose(point, zoom, others = point.near.map(([word]) => pointOf.get(word))) {
  show(point);
  marked = [point, ...others.filter(Boolean)];
  const around = (centre) => [centre - 0.25, centre + 0.25];
  if (zoom) Plotly.relayout(map, { "xaxis.range": around(point.x), "yaxis.range": around(point.y) });
  else drawLabels();
}

function reset() {
  marked = [];
  byId("found").textContent = "";
  Plotly.relayout(map, { "xaxis.range": wholeView("x"), "yaxis.range": wholeView("y") });
}

function search() {
  const typed = byId("search").value, wanted = folded(typed);
  if (!wanted) return reset();
  const found = points.filter((point) => point.keys.some((key) => key.includes(wanted)));
  byId("found").textContent = found.length ? `${found.length} on the map` : "Not on the map";
  const best = pointOf.get(typed) ?? found.find((point) => point.keys.includes(wanted)) ?? found[0];
  if (best) return choose(best, true, found.slice(0, 100));
  marked = [];
  drawLabels();
}

drawRounds("loss", (round) => round.loss, colours[0], {});
drawRounds("speed", (round) => round.tokens / round.seconds, colours[2],
           { rangemode: "tozero", tickformat: "~s" });

Plotly.newPlot(map, [
  { x: points.map((point) => point.x), y: points.map((point) => point.y), mode: "markers",
    text: points.map((point) => asText(point.label)), hoverinfo: "text",
    marker: { size: 7, opacity: 0.45, color: points.map((point) => colours[point.group]) } },
  { x: [], y: [], mode: "markers", hoverinfo: "skip",
    marker: { size: 11, symbol: "circle-open", color: "#1c2333", line: { width: 2 } } },
  { x: [], y: [], mode: "text", textposition: "top center", hoverinfo: "skip",
    textfont: { ...font, color: "#1c2333", shadow: "0 0 3px #fff, 0 0 3px #fff" } },
], {
  font, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, dragmode: "pan", hovermode: "closest",
  xaxis: { visible: false, range: wholeView("x") }, yaxis: { visible: false, range: wholeView("y") },
}, {
  scrollZoom: true, responsive: true, displaylogo: false, doubleClick: false,
  modeBarButtons: [["zoomIn2d", "zoomOut2d", "toImage"]],
}).then(() => {
  map.on("plotly_relayout", drawLabels);
  map.on("plotly_click", (event) => choose(points[event.points[0].pointIndex], false));
  byId("search").addEventListener("input", search);
  byId("reset").addEventListener("click", () => { byId("search").value = ""; reset(); });
  choose(points[Math.floor(points.length / 5)], false);
});
