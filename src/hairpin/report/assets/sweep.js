const KINDS = { champion: "champion", complete: "complete", pruned: "pruned, at its early score", failed: "failed, with no score" };
const GUTTER = 16; // under the lowest level, for trials that have no score

function mark(kind, x, y) {
  if (kind === "failed") return svg("path", { class: "trial failed", d: `M${x - 3.5} ${y - 3.5}l7 7m0 -7l-7 7` });
  return svg("circle", { class: `trial ${kind}`, cx: x, cy: y, r: kind === "champion" ? 6 : 4 });
}

// Pairs of a place on the axis and its label.
function axisMarks(chart, room) {
  const [low, high] = chart.range;
  const isWithin = (value) => value >= low * (1 - 1e-9 * Math.sign(low)) && value <= high * (1 + 1e-9 * Math.sign(high));
  if (chart.labels) {
    const letters = Math.max(Math.floor(room / chart.labels.length / 6), 2);
    return chart.labels.map((text, place) => [place, text.length > letters ? `${text.slice(0, letters - 1)}…` : text]);
  }
  let values = ticks(chart.range, room / 70);
  if (chart.log && high / low >= 10) {
    const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const fit = room / 48 / Math.log10(high / low);
    const decades = Array.from({ length: last - first + 1 }, (_, index) => first + index).filter((power) => power % Math.ceil(1 / fit) === 0);
    values = decades.flatMap((power) => (fit >= 2 ? [1, 3] : [1]).map((digit) => Number(`${digit}e${power}`)));
  }
  return values.filter((value) => isWithin(value) && (!chart.whole || Number.isInteger(value))).map((value) => [value, figure(value, 6)]);
}

function drawTrials(plot, chart, { share, title }) {
  const [width, height] = [plot.clientWidth, plot.clientHeight];
  if (!width) return;
  const points = chart.points.filter((point) => point.kind in KINDS);
  const scored = points.filter((point) => point.y !== null);
  const floor = height - CHART.bottom;
  const found = scored.length ? extent(scored.map((point) => point.y)) : [0, 1];
  const levels = ticks(share && found[0] === found[1] ? [0, 1] : found, 4);
  const along = chart.log ? Math.log : (value) => value;
  const across = scale(chart.range.map(along), [CHART.left + 10, width - CHART.right - 6]);
  const x = (value) => across(along(value));
  const y = scale([levels[0], levels.at(-1)], [floor - (scored.length < points.length ? GUTTER : 0), CHART.top]);
  const place = (point) => [x(point.x), point.y === null ? floor : y(point.y)];
  const stairs = chart.best?.map(([trial, value], index) => (index ? `H${x(trial)}V` : `M${x(trial)} `) + y(value)).join("");
  const picture = svg(
    "svg",
    { width, height, role: "img", "aria-label": title },
    ...levelLines(levels, y, width, levelLabel(share)),
    ...axisMarks(chart, width - CHART.left).map(([value, text]) => svg("text", { x: x(value), y: floor + 18, "text-anchor": "middle" }, text)),
    ...(typeof chart.unswept === "number" ? [svg("path", { class: "unswept", d: `M${x(chart.unswept)} ${CHART.top}V${floor}` })] : []),
    ...(stairs ? [svg("path", { class: "best", d: `${stairs}H${x(chart.points.at(-1).x)}` })] : []),
    ...[...points].sort((a, b) => (a.kind === "champion") - (b.kind === "champion")).map((point) => mark(point.kind, ...place(point))),
  );
  const tip = html("div", { class: "tip", hidden: "" });
  picture.onpointermove = picture.onpointerdown = (event) => {
    const { left, top } = plot.getBoundingClientRect();
    const distance = (point) => Math.hypot(place(point)[0] + left - event.clientX, place(point)[1] + top - event.clientY);
    const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best), points[0]);
    tip.hidden = !nearest || distance(nearest) > 30;
    if (tip.hidden) return;
    tip.replaceChildren(html("b", {}, nearest.lines[0]), ...nearest.lines.slice(1).map((line) => html("div", {}, line)));
    tip.classList.toggle("left", place(nearest)[0] > width / 2);
  };
  picture.onpointerleave = () => (tip.hidden = true);
  plot.replaceChildren(picture, tip);
}

const sweep = JSON.parse(document.getElementById("data").textContent);
for (const plot of document.querySelectorAll("[data-chart]")) {
  const facts = { share: sweep.share, title: plot.previousElementSibling.textContent };
  new ResizeObserver(() => drawTrials(plot, sweep.charts[plot.dataset.chart], facts)).observe(plot);
}
const keyed = (shape, text) => html("span", {}, svg("svg", { width: 16, height: 14 }, shape), text);
document.getElementById("legend").append(
  ...Object.keys(KINDS).filter((kind) => sweep.charts[0].points.some((point) => point.kind === kind)).map((kind) => keyed(mark(kind, 8, 7), KINDS[kind])),
  keyed(svg("path", { class: "best", d: "M0 7H16" }), "best so far"),
  ...(sweep.charts.some((chart) => typeof chart.unswept === "number") ? [keyed(svg("path", { class: "unswept", d: "M8 0V14" }), "unswept value")] : []),
);
