const CHART = { height: 190, left: 46, right: 16, top: 10, bottom: 24 };
const SOURCES = { teacher: "the teacher's training", training: "training", validation: "validation", unaided: "validation without search", background: "background evaluation" };

function runColour(run) {
  return `var(--run${run % 8})`;
}

// Round values that cover the range in about `count` steps.
function ticks([low, high], count) {
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [low - (Math.abs(low) || 1), high + (Math.abs(high) || 1)];
  const rough = (high - low) / count;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 2.5, 5, 10].find((each) => each * decade >= rough * 0.999);
  const [first, last] = [Math.floor(low / step + 1e-6), Math.ceil(high / step - 1e-6)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step + 0);
}

function levelLabel(isShare) {
  return (value) => (isShare ? `${figure(100 * value)} %` : figure(value, 4));
}

function levelLines(levels, y, width, label) {
  return levels.flatMap((level) => [
    svg("path", { class: "grid", d: `M${CHART.left} ${y(level)}H${width - CHART.right}` }),
    svg("text", { x: CHART.left - 6, y: y(level) + 4, "text-anchor": "end" }, label(level)),
  ]);
}

function series(source, colour, points) {
  const dots = !["teacher", "training"].includes(source) || points.length === 1 ? points : [];
  const marks = dots.length <= 40 ? dots.map(([cx, cy]) => svg("circle", { cx, cy, r: 3 })) : [];
  return svg("g", { class: `series ${source}`, style: `color: ${colour}` }, svg("path", { d: polyline(points) }), ...marks);
}

function drawChart(plot, chart, steps, names) {
  const [width, floor] = [plot.clientWidth, CHART.height - CHART.bottom];
  if (!width) return;
  const label = levelLabel(chart.share);
  const levels = ticks(chart.share ? [0, 1] : extent(chart.lines.flatMap((line) => line.y)), 4);
  const x = scale(steps, [CHART.left, width - CHART.right]);
  const y = scale([levels[0], levels.at(-1)], [floor, CHART.top]);
  const cursor = svg("path", { class: "cursor" });
  const picture = svg(
    "svg",
    { width, height: CHART.height, role: "img", "aria-label": `${chart.title} by training step` },
    ...levelLines(levels, y, width, label),
    ...ticks(steps, width / 70)
      .filter((step) => step <= steps[1])
      .map((step) => svg("text", { x: x(step), y: floor + 17, "text-anchor": "middle" }, figure(step))),
    cursor,
    ...chart.lines.map((line) => series(line.source, runColour(line.run), line.x.map((step, i) => [x(step), y(line.y[i])]))),
  );
  const tip = html("div", { class: "tip", hidden: "" });
  picture.onpointermove = picture.onpointerdown = (event) => {
    const at = Math.min(Math.max(event.clientX - plot.getBoundingClientRect().left, x(0)), x(steps[1]));
    cursor.setAttribute("d", `M${at} ${CHART.top}V${floor}`);
    tip.replaceChildren(...chart.lines.map((line) => reading(line, (step) => Math.abs(x(step) - at), label, names)));
    tip.classList.toggle("left", at > width / 2);
    tip.hidden = false;
  };
  picture.onpointerleave = () => {
    tip.hidden = true;
    cursor.removeAttribute("d");
  };
  plot.replaceChildren(picture, tip);
}

function reading(line, distance, label, names) {
  const nearest = line.x.reduce((best, step, i) => (distance(step) < distance(line.x[best]) ? i : best), 0);
  const dot = html("i", { class: "dot", style: `background: ${runColour(line.run)}` });
  const whose = names.length > 1 ? `${names[line.run]}, ` : "";
  return html("div", {}, dot, html("b", {}, label(line.y[nearest])), ` ${whose}${SOURCES[line.source]} at ${figure(line.x[nearest])}`);
}

function showCharts(charts, names) {
  const steps = [0, Math.max(1, ...charts.flatMap((chart) => chart.lines.map((line) => line.x.at(-1))))];
  for (const chart of charts) {
    const plot = html("div", { class: "plot", style: `height: ${CHART.height}px` });
    const card = html("figure", { class: "card chart" }, html("figcaption", {}, chart.title), plot);
    document.getElementById(chart.leading ? "leading" : "others").append(card);
    new ResizeObserver(() => drawChart(plot, chart, steps, names)).observe(plot);
  }
  const used = new Set(charts.flatMap((chart) => chart.lines.map((line) => line.source)));
  const colour = names.length > 1 ? "var(--muted)" : runColour(0);
  const sample = (source) => svg("svg", { width: 30, height: 10 }, series(source, colour, [[4, 5], [26, 5]]));
  const dot = (run) => html("i", { class: "dot", style: `background: ${runColour(run)}` });
  document.getElementById("legend").append(
    ...(names.length > 1 ? names.map((name, run) => html("span", {}, dot(run), name)) : []),
    ...Object.keys(SOURCES).filter((each) => used.has(each)).map((each) => html("span", {}, sample(each), SOURCES[each])),
  );
}
