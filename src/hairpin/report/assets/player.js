const KINDS = ["vehicle", "pedestrian", "cyclist"];
const STEP_SECONDS_WITHOUT_MAP = 0.03;
const LONGEST_GLIDE = 1500; // centimetres. Further than this, a body has been respawned.
const VIEW_IN_CAR_LENGTHS = 14;

// Plays clips. `position` counts steps from the start of the clip, and may lie between two.
class Player {
  constructor(root, run) {
    const part = (selector) => root.querySelector(selector);
    Object.assign(this, { root, run, part, stage: part(".stage"), slider: part("input"), button: part(".play") });
    this.button.onclick = () => (this.request ? this.pause() : this.play());
    this.slider.oninput = () => {
      this.pause();
      this.seek(this.slider.valueAsNumber);
    };
  }

  load(clip, { title, outcome, failed, hint }) {
    this.pause();
    this.clip = clip;
    this.part("h3").textContent = title;
    this.part(".outcome").replaceChildren(...outcomeLabel(outcome));
    this.part(".replay").replaceChildren(...hint);
    this.root.classList.toggle("empty", !clip);
    if (!clip) return;
    this.root.classList.toggle("mapless", !clip.map);
    this.root.classList.toggle("failed", failed);
    this.slider.max = clip.steps;
    this.traces = clip.traces.map(traceView);
    this.part(".traces").replaceChildren(...this.traces.map((trace) => trace.node));
    if (clip.map) this.buildStage();
    this.seek(clip.steps);
  }

  buildStage() {
    const { bodies, frames, goal, map, stops } = this.clip;
    this.poses = bodies.map((body) => posesOf(body, frames.length));
    this.stops = stops.map(({ ends }) => svg("path", { class: "stop", d: polyline(ends) }));
    this.boxes = bodies.map(({ size: [length, width], kind }, index) => {
      const box = { x: -length / 2, y: -width / 2, width: length, height: width, rx: width / 5 };
      const screen = { class: "screen", x: length * 0.08, y: -width * 0.36, width: length * 0.17, height: width * 0.72, rx: width / 12 };
      return svg("g", { class: `body ${index ? KINDS[kind] : "followed"}` }, svg("rect", box), ...(kind ? [] : [svg("rect", screen)]));
    });
    const [cx, cy] = this.poses[0].findLast(Boolean);
    this.trail = svg("path", { class: "trail" });
    this.ending = svg("circle", { class: "ending", cx, cy, r: bodies[0].size[0] * 0.9 });
    const road = svg("use", { href: `#map-${this.run}-${map}` });
    const target = goal ? [svg("circle", { class: "goal", cx: goal[0], cy: goal[1], r: 200 }, svg("title", {}, "Goal"))] : [];
    this.stage.replaceChildren(road, ...this.stops, ...target, this.trail, this.ending, ...this.boxes.toReversed());
  }

  seek(position) {
    const { first, steps, stepSeconds, map } = this.clip;
    this.position = this.slider.value = position;
    const now = first + position;
    this.part("output").textContent = map ? `${(now * stepSeconds).toFixed(1)} s` : `step ${Math.round(now)}`;
    for (const trace of this.traces) trace.show(Math.min(Math.floor(position), steps - 1));
    if (map) this.moveStage();
  }

  moveStage() {
    const { bodies, frames, steps, stops } = this.clip;
    const before = Math.min(frames.findLastIndex((step) => step <= this.position), frames.length - 2);
    const share = (this.position - frames[before]) / (frames[before + 1] - frames[before]);
    const poses = this.poses.map((each) => between(each[before], each[before + 1], share));
    poses.forEach((pose, index) => {
      this.boxes[index].style.display = pose ? "" : "none";
      if (pose) this.boxes[index].setAttribute("transform", `translate(${pose[0]} ${pose[1]}) rotate(${pose[2]})`);
    });
    stops.forEach(({ from, colours }, index) => {
      this.stops[index].setAttribute("stroke", colours[from.findLastIndex((step) => step <= this.position)]);
    });
    if (!poses[0]) return;
    this.trail.setAttribute("d", polyline([...this.poses[0].slice(0, before + 1).filter(Boolean), poses[0]]));
    this.ending.style.display = this.position < steps ? "none" : "";
    const [[x, y], width] = [poses[0], VIEW_IN_CAR_LENGTHS * bodies[0].size[0]];
    this.stage.setAttribute("viewBox", `${x - width / 2} ${y - width / 3} ${width} ${(2 * width) / 3}`);
  }

  play() {
    this.pause();
    const { steps, stepSeconds = STEP_SECONDS_WITHOUT_MAP } = this.clip;
    const [from, began] = [this.position < steps ? this.position : 0, performance.now()];
    const advance = () => {
      this.seek(Math.min(from + (performance.now() - began) / 1000 / stepSeconds, steps));
      if (this.position < steps) this.request = requestAnimationFrame(advance);
      else this.pause();
    };
    this.button.textContent = "Pause";
    advance();
  }

  pause() {
    cancelAnimationFrame(this.request);
    this.request = null;
    this.button.textContent = "Play";
  }
}

// A pose for each frame, or null where the body is absent.
function posesOf({ seen, moves }, frames) {
  const poses = Array(frames).fill(null);
  let [pose, next] = [[0, 0, 0], 0];
  for (const [first, end] of seen) {
    for (let frame = first; frame < end; frame++) poses[frame] = pose = pose.map((value) => value + (moves[next++] ?? 0));
  }
  return poses;
}

function between(a, b, share) {
  if (!a || !b || Math.hypot(b[0] - a[0], b[1] - a[1]) > LONGEST_GLIDE) return share < 0.5 ? a : b;
  const turn = ((((b[2] - a[2]) % 360) + 540) % 360) - 180;
  return [a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * turn];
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
