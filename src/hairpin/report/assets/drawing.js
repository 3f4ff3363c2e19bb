// What the report's player and the live page both draw. Lengths are centimetres, and angles degrees.

const KINDS = ["vehicle", "pedestrian", "cyclist"];
const LONGEST_GLIDE = 1500; // Further than this, a body has been respawned.

function bodyShape([length, width], kind, isFollowed) {
  const box = { x: -length / 2, y: -width / 2, width: length, height: width, rx: width / 5 };
  const screen = { class: "screen", x: length * 0.08, y: -width * 0.36, width: length * 0.17, height: width * 0.72, rx: width / 12 };
  return svg("g", { class: `body ${isFollowed ? "followed" : KINDS[kind]}` }, svg("rect", box), ...(kind ? [] : [svg("rect", screen)]));
}

// A body without a pose is absent.
function placeBody(shape, pose) {
  shape.style.display = pose ? "" : "none";
  if (pose) shape.setAttribute("transform", `translate(${pose[0]} ${pose[1]}) rotate(${pose[2]})`);
}

function stopLine(ends) {
  return svg("path", { class: "stop", d: polyline(ends) });
}

function turnBetween(from, to) {
  return ((((to - from) % 360) + 540) % 360) - 180;
}

function between(a, b, share) {
  if (!a || !b || Math.hypot(b[0] - a[0], b[1] - a[1]) > LONGEST_GLIDE) return share < 0.5 ? a : b;
  return [a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * turnBetween(a[2], b[2])];
}

function traceView({ title, y: values }) {
  const [low, high] = extent(values);
  const [x, y] = [scale([0, values.length - 1], [0, 1000]), scale([low, high], [92, 8])];
  const points = values.flatMap((value, step) => (value === null ? [] : [[x(step), y(value)]]));
  const [cursor, now] = [svg("path", { class: "cursor" }), html("b")];
  const zero = low < 0 && high > 0 ? [svg("path", { class: "grid", d: `M0 ${y(0)}H1000` })] : [];
  const line = points.length ? [svg("path", { class: "line", d: polyline(points) })] : [];
  const node = html(
    "div",
    { class: "trace" },
    html("p", {}, html("span", {}, title), html("small", {}, `${figure(low)} to ${figure(high)}`), now),
    svg("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" }, ...zero, ...line, cursor),
  );
  const show = (step) => {
    cursor.setAttribute("d", `M${x(step)} 0V100`);
    now.textContent = values[step]?.toFixed(2).replace("-", "−") ?? "";
  };
  return { node, show };
}
