const STEP_SECONDS_WITHOUT_MAP = 0.03;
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
    this.stops = stops.map(({ ends }) => stopLine(ends));
    this.boxes = bodies.map(({ size, kind }, index) => bodyShape(size, kind, index === 0));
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
    poses.forEach((pose, index) => placeBody(this.boxes[index], pose));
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
