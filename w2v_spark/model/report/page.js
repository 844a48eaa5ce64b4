"use strict";

const byId = (id) => document.getElementById(id);
const { map: points, rounds, simplified, vocabulary } = JSON.parse(byId("data").textContent);
const pointOf = new Map(points.map((point) => [point.word, point]));
const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5d677b" };
const colours = ["#4c6ef5", "#f08c00", "#12b886", "#e64980", "#7950f2",
                 "#15aabf", "#82c91e", "#fa5252", "#a9793d", "#868e96"];
const LABEL_LETTERS = 28;
const MOST_MARKED = 100;
// How far from a point, in pixels, a click still picks it.
const REACH = 14;
const LEAST_DRAG = 8;
// The radius of a point, and that of the ring around a marked one.
const DOT = 3.5, RING = 6.5;
// A higher `misfit` than this is a partial match.
const EXACT = 2;

// Plotly reads its strings as HTML.
const asText = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The words of a text, whatever its case, spaces, punctuation and script, and whether it has hoà
// or hòa.
const wordsOf = (text) => [...text].map((letter) => simplified[letter] ?? letter).join("")
  .replace(/['’‘ʼ`´]/g, "")
  .normalize("NFKD").toUpperCase().toLowerCase().replace(/ς/g, "σ")
  .replace(/([ou])([\u0300\u0301\u0303\u0309\u0323])([aey])/g, "$1$3$2")
  .normalize("NFC").split(/[\s\p{P}]+/u).filter(Boolean);
const bare = (word) => word.normalize("NFD").replace(/\p{M}/gu, "").replace(/đ/g, "d").normalize("NFC");

// How well the typed words fit a point: 0 is best, and Infinity is no match. A word typed without
// accents finds any, but one typed with accents finds only those.
function misfit(point, typed, wanted) {
  if (point.word === typed) return 0;
  if (!wanted.length) return Infinity;
  const phrase = wanted.join(" ");
  if (point.phrases.includes(phrase)) return 1;
  // As in tshirt for T-shirt.
  if (point.phrases.some((own) => bare(own).replaceAll(" ", "") === wanted.join(""))) return EXACT;
  return Math.max(...wanted.map((word) => {
    const own = word === bare(word) ? point.bareWords : point.words;
    if (own.includes(word)) return 3;
    if (own.some((other) => other.startsWith(word))) return 4;
    return own.some((other) => other.includes(word)) ? 5 : Infinity;
  }));
}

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
  point.phrases = [point.word, point.label].map((text) => wordsOf(text).join(" "));
  point.words = point.phrases.join(" ").split(" ");
  point.bareWords = point.words.map(bare);
}
let chosen = null, matches = [], marked = [], labelled = [];

function wholeView(axis) {
  const values = points.map((point) => point[axis]);
  return [Math.min(...values) - 0.08, Math.max(...values) + 0.08];
}

// In pixels from the map's top left corner.
function placeOf(point) {
  const [left, right] = map.layout.xaxis.range, [bottom, top] = map.layout.yaxis.range;
  return { x: (point.x - left) / (right - left) * map.clientWidth,
           y: (top - point.y) / (top - bottom) * map.clientHeight };
}

// Label the marked points, then the frequent ones, wherever there is room at this zoom.
function drawLabels() {
  const placed = [];
  for (const point of new Set([...marked, ...points])) {
    const { x, y } = placeOf(point);
    const margin = marked.includes(point) ? 0 : point.width / 2;
    if (x < margin || x > map.clientWidth - margin || y < 0 || y > map.clientHeight) continue;
    const covers = (other) =>
      Math.abs(other.y - y) < 19 && Math.abs(other.x - x) < (other.point.width + point.width) / 2 + 12;
    if (!placed.some(covers)) placed.push({ point, x, y });
  }
  labelled = placed.map(({ point }) => point);
  const label = (point) => marked.includes(point) ? `<b>${asText(point.short)}</b>` : asText(point.short);
  Plotly.restyle(map, {
    x: [marked, labelled].map((list) => list.map((point) => point.x)),
    y: [marked, labelled].map((list) => list.map((point) => point.y)),
    text: [[], labelled.map(label)],
  }, [1, 2]);
}

// Plotly knows only the points, and the one nearest to a label's letters is often another's.
function labelAt({ clientX: x, clientY: y }) {
  return labelled[[...map.querySelectorAll(".textpoint text")].findIndex((label) => {
    const box = label.getBoundingClientRect();
    return box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
  })];
}

// What a click here picks: a dot within its own radius, else a label, else a dot within reach.
function pointAt(event) {
  const corner = map.getBoundingClientRect();
  const distances = points.map(placeOf)
    .map(({ x, y }) => Math.hypot(corner.left + x - event.clientX, corner.top + y - event.clientY));
  const least = Math.min(...distances), nearest = points[distances.indexOf(least)];
  if (least <= (marked.includes(nearest) ? RING : DOT)) return nearest;
  return labelAt(event) ?? (least <= REACH ? nearest : undefined);
}

function showTip(event) {
  const isResting = event.type === "pointermove" && !event.buttons && !event.target.closest(".modebar");
  const point = isResting && pointAt(event), tip = byId("tip");
  tip.hidden = !point;
  if (!point) return;
  tip.textContent = point.label;
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

// Plotly cannot pinch, so the page moves the map under the fingers itself.
const fingers = new Map();
function followFingers(event) {
  if (!fingers.has(event.pointerId)) return;
  const corner = map.getBoundingClientRect();
  const grip = () => {
    const [one, other = one] = fingers.values();
    return { x: ((one.clientX + other.clientX) / 2 - corner.left) / corner.width,
             y: (corner.bottom - (one.clientY + other.clientY) / 2) / corner.height,
             width: Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1 };
  };
  const before = grip();
  fingers.set(event.pointerId, event);
  const after = grip();
  const moved = (axis) => {
    const [low, high] = map.layout[`${axis}axis`].range;
    const held = low + before[axis] * (high - low), span = (high - low) * before.width / after.width;
    return [held - after[axis] * span, held + (1 - after[axis]) * span];
  };
  Plotly.relayout(map, { "xaxis.range": moved("x"), "yaxis.range": moved("y") });
}

// Not "click", which also ends a drag or a pinch.
let press = null;
function notePress(event) {
  if (event.target.closest(".modebar")) return;
  if (event.pointerType === "touch") fingers.set(event.pointerId, event);
  press = fingers.size > 1 ? null : event;
}

function noteRelease(event) {
  fingers.delete(event.pointerId);
  const isClick = press && event.type === "pointerup"
    && Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) < LEAST_DRAG;
  const point = isClick && pointAt(event);
  press = null;
  if (point) choose(point, false);
}

function listItem(word, label, score) {
  const item = make("li"), point = pointOf.get(word);
  const notes = [word !== label && word, !point && "off the map"].filter(Boolean).join(" · ");
  item.append(make("button", { textContent: label, disabled: !point, onclick: () => choose(point, true) }),
              make("span", { textContent: notes, className: "code" }));
  if (score) item.append(make("span", { textContent: score, className: "cosine" }));
  return item;
}

// Show a point and its neighbours; or, given null, nothing.
function choose(point, zoom) {
  chosen = point;
  byId("chosen").textContent = point?.label ?? "";
  byId("details").textContent = !point ? "" : [
    point.word !== point.label && point.word,
    `rank ${point.rank.toLocaleString("en")}`,
    point.count && `seen ${point.count.toLocaleString("en")} times`,
  ].filter(Boolean).join(" · ");
  const near = point?.near ?? [];
  byId("near").replaceChildren(
    ...near.map(([word, label, score]) => listItem(word, label, score.toFixed(3))));

  const list = byId("matches"), place = matches.indexOf(point);
  [...list.children].forEach((item, at) => item.setAttribute("aria-current", at === place));
  const current = list.children[place];
  // Not scrollIntoView, which would move the page too.
  if (current) list.scrollTop = Math.min(current.offsetTop, Math.max(
    list.scrollTop, current.offsetTop + current.offsetHeight - list.clientHeight));

  const others = place >= 0 && matches.length > 1
    ? matches.slice(0, MOST_MARKED) : near.map(([word]) => pointOf.get(word));
  marked = [point, ...others].filter(Boolean);
  const around = (centre) => [centre - 0.25, centre + 0.25];
  if (zoom) Plotly.relayout(map, { "xaxis.range": around(point.x), "yaxis.range": around(point.y) });
  else drawLabels();
}

function finding(misfits) {
  const count = (number) => number.toLocaleString("en");
  if (misfits[0] <= EXACT) return `${count(misfits.length)} on the map`;
  const limit = vocabulary > points.length
    ? `, which has only the first ${count(points.length)} of ${count(vocabulary)} (see --words)` : "";
  if (!misfits.length) return `Not on the map${limit}`;
  return `No exact match on the map${limit}. Partial matches: ${count(misfits.length)}`;
}

function search() {
  const typed = byId("search").value.trim(), wanted = wordsOf(typed);
  const found = !typed ? [] : points
    .map((point) => ({ point, misfit: misfit(point, typed, wanted) }))
    .filter((match) => match.misfit < Infinity).sort((one, other) => one.misfit - other.misfit);
  matches = found.map((match) => match.point);
  byId("found").textContent = typed && finding(found.map((match) => match.misfit));
  byId("matches").replaceChildren(
    ...(matches.length > 1 ? matches : []).map((point) => listItem(point.word, point.label)));
  choose(matches[0] ?? null, matches.length > 0);
  if (!matches.length) Plotly.relayout(map, { "xaxis.range": wholeView("x"), "yaxis.range": wholeView("y") });
}

function browse(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, Enter: event.shiftKey ? -1 : 1 }[event.key];
  // While an input method composes Chinese or Vietnamese, these keys are its own.
  if (!step || event.isComposing || !matches.length) return;
  event.preventDefault();
  choose(matches.at((matches.indexOf(chosen) + step) % matches.length), true);
}

drawRounds("loss", (round) => round.loss, colours[0], {});
drawRounds("speed", (round) => round.tokens / round.seconds, colours[2],
           { rangemode: "tozero", tickformat: "~s" });

Plotly.newPlot(map, [
  { x: points.map((point) => point.x), y: points.map((point) => point.y), mode: "markers",
    marker: { size: 2 * DOT, opacity: 0.45, color: points.map((point) => colours[point.group]) } },
  { x: [], y: [], mode: "markers",
    marker: { size: 2 * RING - 2, symbol: "circle-open", color: "#1c2333", line: { width: 2 } } },
  { x: [], y: [], mode: "text", textposition: "top center",
    textfont: { ...font, color: "#1c2333", shadow: "0 0 3px #fff, 0 0 3px #fff" } },
], {
  font, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, dragmode: "pan", hovermode: false,
  xaxis: { visible: false, range: wholeView("x") }, yaxis: { visible: false, range: wholeView("y") },
}, {
  scrollZoom: true, responsive: true, displaylogo: false, doubleClick: false,
  modeBarButtons: [["zoomIn2d", "zoomOut2d", "toImage"]],
}).then(() => {
  map.on("plotly_relayout", drawLabels);
  map.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true });
  map.addEventListener("pointerdown", notePress);
  addEventListener("pointermove", followFingers);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, noteRelease);
  for (const type of ["pointermove", "pointerleave", "pointerdown"]) map.addEventListener(type, showTip);
  byId("search").addEventListener("input", search);
  byId("search").addEventListener("keydown", browse);
  byId("reset").addEventListener("click", () => { byId("search").value = ""; search(); });
  choose(points[Math.floor(points.length / 5)], false);
});
