const VIEW_IN_LENGTHS = 16; // of the followed car, across the stage's shorter side
const TRAIL_POINTS = 80;
const TURNING_MILLISECONDS = 350; // in which the view swings round behind the car

// The world from above. It glides from frame to frame, which may be only a tenth of a second apart.
class LiveStage {
  constructor(root, overview, onChoose) {
    Object.assign(this, { root, overview, onChoose, zoom: 1, isTurning: true, drawnAt: 0 });
    new ResizeObserver(([{ contentRect }]) => {
      this.size = contentRect;
      this.isStale = true;
    }).observe(root);
  }

  setPlace({ roads, stops, stopColours, side, isRace }) {
    this.root.classList.toggle("track", isRace);
    this.stopColours = stopColours;
    this.stops = stops.map(stopLine);
    [this.route, this.trail] = [svg("path", { class: "route" }), svg("path", { class: "trail" })];
    [this.goal, this.crowd] = [svg("circle", { class: "goal" }), svg("g")];
    const layers = roads.map(([name, d]) => svg("path", { class: name, d }));
    this.scene = svg("g", {}, ...layers, this.route, ...this.stops, this.goal, this.trail, this.crowd);
    this.root.replaceChildren(this.scene);
    this.marker = svg("circle", { r: side / 28 });
    this.overview.setAttribute("viewBox", `${-side / 2} ${-side / 2} ${side} ${side}`);
    this.overview.replaceChildren(svg("path", { d: roads.flatMap(([name, d]) => (name === "lane driving" ? [d] : [])).join("") }), this.marker);
    Object.assign(this, { shapes: [], poses: [], frame: null, markedAt: 0 });
  }

  show(frame) {
    const last = this.frame;
    const goesOn = last?.episode === frame.episode && frame.step >= last.step;
    const own = frame.bodies[frame.agent];
    const hasJumped = !goesOn || last.agent !== frame.agent || !this.ego || (own && distance(own, this.ego) > LONGEST_GLIDE * frame.timeScale);
    if (hasJumped) [this.past, this.angle, this.markedAt] = [[], null, 0];
    if (own && (hasJumped || frame.step > last.step)) this.past = [...this.past.slice(-TRAIL_POINTS), own];
    this.from = goesOn && !frame.paused ? this.poses : [];
    Object.assign(this, { frame, began: performance.now(), isStale: true });
    frame.bodies.forEach((body, index) => body && this.dress(body, index, index === frame.agent));
    if (frame.ending) return;
    frame.lights.forEach((state, index) => this.stops[index].setAttribute("stroke", this.stopColours[state]));
    this.route.setAttribute("d", frame.route.length ? polyline(frame.route) : "");
    const [cx, cy, r] = frame.goal ?? [0, 0, 0];
    filled(this.goal, { cx, cy, r }, []);
  }

  dress([, , , length, width, kind, isControlled], index, isFollowed) {
    const key = [length, width, kind, isControlled, isFollowed].join();
    if (this.shapes[index]?.key === key) return;
    const node = bodyShape([length, width], kind, isFollowed);
    node.classList.toggle("controlled", Boolean(isControlled));
    if (isControlled && !isFollowed) node.onclick = () => this.onChoose(index);
    this.shapes[index]?.node.remove();
    this.shapes[index] = { key, node };
    this.crowd.append(node);
  }

  draw(now) {
    const elapsed = now - this.drawnAt;
    this.drawnAt = now;
    if (!this.frame || !this.size || !this.isStale) return;
    const { bodies, agent, glide } = this.frame;
    const share = Math.min(Math.max(performance.now() - this.began, 1) / (1000 * glide), 1);
    this.poses = bodies.map((body, index) => body && (between(this.from[index], body, share) ?? body));
    this.shapes.forEach(({ node }, index) => placeBody(node, this.poses[index]));
    if (bodies[agent]) [this.ego, this.length] = [this.poses[agent], bodies[agent][3]];
    if (!this.ego) return;
    const [x, y, heading] = this.ego;
    this.trail.setAttribute("d", polyline([...this.past.slice(0, -1), this.ego]));
    const wanted = this.isTurning ? -90 - heading : 0;
    const turn = turnBetween((this.angle ??= wanted), wanted);
    this.angle += turn * (1 - Math.exp(-elapsed / TURNING_MILLISECONDS));
    const { width, height } = this.size;
    const scale = (this.zoom * Math.min(width, height)) / (VIEW_IN_LENGTHS * this.length);
    const centre = `${width / 2} ${height * (this.isTurning ? 0.72 : 0.5)}`;
    this.scene.setAttribute("transform", `translate(${centre}) scale(${scale}) rotate(${this.angle}) translate(${-x} ${-y})`);
    if (now - this.markedAt > 250) {
      filled(this.marker, { cx: x, cy: y }, []);
      this.markedAt = now;
    }
    this.isStale = share < 1 || Math.abs(turn) > 0.1;
  }

  adjust(changes) {
    Object.assign(this, changes, { isStale: true });
    this.zoom = Math.min(Math.max(this.zoom, 0.1), 4);
  }
}

function distance(a, b) {
  return Math.hypot(a[0] - b[0], a[1] - b[1]);
}
