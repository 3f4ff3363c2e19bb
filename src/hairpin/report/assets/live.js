const REWIND_SECONDS = 3;
const TRACED_SECONDS = 10;
const TRACE_MILLISECONDS = 180; // between two drawings of the traces
const part = (id) => document.getElementById(id);

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// The server holds all state, so a page only shows frames and sends commands.
class LivePage {
  constructor() {
    this.root = document.querySelector(".live");
    this.stage = new LiveStage(part("stage"), part("overview"), (value) => this.send("follow", { value }));
    this.input = new DriverInput((controls, isDeliberate) => this.drive(controls, isDeliberate), this.bindControls());
    this.socket = new WebSocket(`ws://${location.host}/socket`);
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = () => {
      this.root.classList.add("offline");
      part("banner").className = "";
      setText(part("banner"), "hairpin drive has stopped");
    };
    const draw = (now) => {
      this.input.pollGamepad();
      this.stage.draw(now);
      requestAnimationFrame(draw);
    };
    requestAnimationFrame(draw);
  }

  send(command, fields = {}) {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify({ do: command, ...fields }));
  }

  drive(controls, isDeliberate) {
    if (isDeliberate || this.hasWheel) this.send("drive", controls);
    this.hasWheel ||= isDeliberate;
  }

  // Returns the shortcuts, by key.
  bindControls() {
    const seekBy = (steps) => this.send("seek", { value: this.frame.step + steps });
    const zoomBy = (factor) => this.stage.adjust({ zoom: this.stage.zoom * factor });
    const toggleWheel = () => {
      this.send(this.hasWheel ? "release" : "drive", this.input.controls());
      this.hasWheel = !this.hasWheel;
    };
    const actions = [
      ["pause", " p", () => this.send(this.frame.paused ? "play" : "pause")],
      ["step", ".", () => this.send("step")],
      [null, ",", () => seekBy(-1)],
      ["rewind", "z", () => seekBy(-Math.round(REWIND_SECONDS / this.place.stepSeconds))],
      ["restart", "r", () => this.send("restart")],
      ["next-place", "n", () => this.send("place", { value: this.place.index + 1 })],
      ["next-car", "c", () => this.send("follow", { value: this.frame.agent + 1 })],
      ["wheel", "t", toggleWheel],
      ["save", "m", () => this.send("save")],
      ["zoom-in", "+=", () => zoomBy(1.3)],
      ["zoom-out", "-", () => zoomBy(1 / 1.3)],
    ];
    const shortcuts = Object.create(null);
    for (const [id, keys, action] of actions) {
      const run = () => this.frame && action();
      if (id) part(id).onclick = run;
      for (const key of keys) shortcuts[key] = run;
    }
    const sendValue = (command) => (event) => this.send(command, { value: Number(event.target.value) });
    part("place").onchange = sendValue("place");
    part("time-scale").onchange = sendValue("speed");
    part("time").oninput = sendValue("seek");
    part("time").onpointerdown = () => this.send("pause");
    part("boldness").oninput = sendValue("style");
    part("turning").onchange = ({ target }) => this.stage.adjust({ isTurning: target.checked });
    part("turning").checked = this.stage.isTurning = !matchMedia("(prefers-reduced-motion)").matches;
    return shortcuts;
  }

  receive(message) {
    if (message.type === "welcome") this.number = message.page;
    else if (message.type === "place") this.showPlace(message);
    else {
      this.showFrame(message);
      this.socket.send("taken");
    }
  }

  showPlace(place) {
    if (!this.place) {
      const groups = {};
      place.places.forEach(([label, name], value) => (groups[label] ??= html("optgroup", { label })).append(html("option", { value }, name)));
      part("place").replaceChildren(...Object.values(groups));
      part("terms").replaceChildren(...Object.entries(place.terms).map(([term, title]) => this.termSlider(term, title)));
      part("style").hidden = !part("terms").children.length;
    }
    this.place = place;
    part("place").value = place.index;
    part("save").hidden = !place.canSave;
    part("sensor").textContent = place.sensor;
    part("seen-shapes").setAttribute("viewBox", [-1.1, -1, 2.2, 1.375].map((x) => x * place.reach).join(" "));
    this.stage.setPlace(place);
  }

  termSlider(term, title) {
    const slider = html("input", { type: "range", min: 0, max: 1, step: 0.05, name: term });
    slider.oninput = () => this.send("style", { term, value: slider.valueAsNumber });
    return html("label", { class: "slider", title }, html("span", {}, term.replaceAll("_", " ")), slider);
  }

  showFrame(frame) {
    const last = this.frame;
    this.frame = frame;
    if (frame.holder !== last?.holder) this.hasWheel = frame.holder === this.number;
    this.stage.show(frame);
    this.root.classList.toggle("manual", frame.holder !== null);
    const isCrowd = frame.bodies.filter((body) => body?.[6]).length > 1;
    const driver = frame.holder === null ? frame.policy : frame.holder === this.number ? "You are driving" : "Driven from another tab";
    setText(part("driver"), driver + (isCrowd ? ` · car ${frame.agent}` : ""));
    setText(part("wheel"), frame.holder === this.number ? "Give it back" : "Take the wheel");
    setText(part("speed"), Math.abs(3.6 * frame.speed).toFixed(this.stage.length < 100 ? 1 : 0));
    setText(part("notice"), frame.notice);
    part("next-car").hidden = this.place.isRace && frame.bodies.length < 2;
    part("recording").hidden = frame.records === null;
    setText(part("recording"), `● ${frame.records?.toLocaleString("en")} records`);
    const [ending, isFault] = frame.ending ?? [""];
    part("banner").className = isFault ? "fail" : ending === "success" ? "pass" : "";
    setText(part("banner"), ending);
    this.showTime(frame);
    this.showEvents(frame);
    this.showStyle(frame);
    if (!frame.ending) this.showPolicy(frame, last?.episode === frame.episode && last.agent === frame.agent);
  }

  showTime({ paused, first, last, step, timeScale }) {
    setText(part("pause"), paused ? "Play" : "Pause");
    setText(part("clock"), `${(step * this.place.stepSeconds).toFixed(1)} s`);
    Object.assign(part("time"), { min: first, max: last });
    if (!part("time").matches(":active")) part("time").value = step;
    if (timeScale !== this.timeScale) part("time-scale").value = this.timeScale = timeScale;
  }

  showStyle({ shares }) {
    const values = Object.values(shares);
    const set = (slider, value) => slider.matches(":active") || (slider.value = value);
    if (values.join() === this.shares) return;
    this.shares = values.join();
    set(part("boldness"), values.reduce((a, b) => a + b, 0) / values.length);
    for (const slider of part("terms").querySelectorAll("input")) set(slider, shares[slider.name]);
  }

  showEvents({ events, agent }) {
    if (this.events === (this.events = `${agent} ${events}`)) return;
    const line = ([step, whose, text, isFault]) => {
      const time = html("small", {}, `${(step * this.place.stepSeconds).toFixed(1)} s`);
      return html("li", {}, time, html("span", { class: whose !== agent ? "none" : isFault ? "fail" : "pass" }, whose === agent ? text : `car ${whose}, ${text}`));
    };
    part("events").replaceChildren(...events.toReversed().map(line));
  }

  showPolicy({ seen, action, own, value, speed, step, bodies, agent }, goesOn) {
    part("seen-image").hidden = !seen.image;
    part("seen-shapes").toggleAttribute("hidden", Boolean(seen.image));
    if (seen.image) part("seen-image").src = seen.image;
    else {
      const paths = Object.entries(seen.shapes).map(([name, d]) => svg("path", { class: name, d }));
      const car = bodyShape(bodies[agent]?.slice(3, 5) ?? [0, 0], 0, true);
      placeBody(car, [0, 0, -90]);
      part("seen-shapes").replaceChildren(...paths, car);
    }
    ["steering", "pedal"].forEach((id, index) => {
      const [bar, ghost, number] = part(id).querySelectorAll("i, em, b");
      const [control, side] = [(own ?? action)?.[index], index ? 1 : -1];
      bar.style.scale = `${side * (control ?? 0)} 1`;
      ghost.hidden = !(own && action);
      if (action) ghost.style.left = `${50 + 50 * side * action[index]}%`;
      setText(number, control?.toFixed(2).replace("-", "−") ?? "");
    });
    const oldest = step - TRACED_SECONDS / this.place.stepSeconds;
    this.traced = [...(goesOn ? this.traced.filter((x) => x.step > oldest && x.step < step) : []), { step, value, speed }];
    if (!this.frame.paused && performance.now() - this.tracedAt < TRACE_MILLISECONDS) return;
    this.tracedAt = performance.now();
    const series = { ...(value === null ? {} : { Value: "value" }), "Speed (m/s)": "speed" };
    const traces = Object.entries(series).map(([title, key]) => traceView({ title, y: this.traced.map((x) => x[key]) }));
    for (const trace of traces) trace.show(this.traced.length - 1);
    part("traces").replaceChildren(...traces.map((trace) => trace.node));
  }
}

new LivePage();
