// By their place on the keyboard, so that W, A, S and D lie together in any layout.
const DRIVING_KEYS = {
  ArrowLeft: "left", KeyA: "left", ArrowRight: "right", KeyD: "right",
  ArrowUp: "throttle", KeyW: "throttle", ArrowDown: "brake", KeyS: "brake",
};
const DEAD_ZONE = 0.08;
const [BUTTON_A, LEFT_TRIGGER, RIGHT_TRIGGER, BUTTON_START] = [0, 6, 7, 9];

// Turns keys, touches and a gamepad into steering and throttle. Positive steering is left.
// `drive(controls, isDeliberate)` hears of every change, and `shortcuts` are functions by key.
class DriverInput {
  constructor(drive, shortcuts) {
    Object.assign(this, { drive, shortcuts, held: new Map(), gamepad: "0,0", buttons: [] });
    addEventListener("keydown", (event) => this.pressKey(event));
    addEventListener("keyup", (event) => this.release(event.code));
    addEventListener("blur", () => [...this.held.keys()].forEach((source) => this.release(source)));
    for (const pad of document.querySelectorAll("[data-pad]")) {
      pad.onpointerdown = () => this.hold(pad, pad.dataset.pad);
      pad.onpointerup = pad.onpointercancel = pad.onpointerleave = () => this.release(pad);
      pad.oncontextmenu = (event) => event.preventDefault();
    }
    // A control that was worked by hand would keep the arrows and the space bar for itself.
    addEventListener("pointerdown", () => (this.isPointing = true));
    const letGo = ({ target }) => this.isPointing && target.closest("button, input, select, summary")?.blur();
    addEventListener("change", letGo);
    addEventListener("click", (event) => event.target.closest("select") || letGo(event));
  }

  pressKey(event) {
    this.isPointing = false;
    const { target, code, key } = event;
    const isTheControls = target.matches("select") || (code.startsWith("Arrow") && target.matches("[type=range]"));
    const activates = key === " " && target.matches("button, input, summary");
    if (event.ctrlKey || event.metaKey || event.altKey || isTheControls || activates) return;
    const shortcut = this.shortcuts[key.toLowerCase()];
    if (!DRIVING_KEYS[code] && !shortcut) return;
    event.preventDefault();
    if (DRIVING_KEYS[code]) {
      if (!event.repeat) this.hold(code, DRIVING_KEYS[code]);
    } else if (!event.repeat || ",.+=-".includes(key)) shortcut();
  }

  hold(source, control) {
    this.held.set(source, control);
    this.drive(this.controls(), true);
  }

  release(source) {
    if (this.held.delete(source)) this.drive(this.controls(), false);
  }

  controls() {
    const has = (control) => Number([...this.held.values()].includes(control));
    return { steering: has("left") - has("right"), throttle: has("brake") ? -1 : has("throttle") };
  }

  // A gamepad has no events, so this is called for every picture.
  pollGamepad() {
    const pad = document.hasFocus() && [...(navigator.getGamepads?.() ?? [])].find(Boolean);
    if (!pad) return;
    const pressed = pad.buttons.map((button) => button.pressed);
    const isNew = (index) => pressed[index] && !this.buttons[index];
    if (isNew(BUTTON_A)) this.shortcuts.t();
    if (isNew(BUTTON_START)) this.shortcuts[" "]();
    const isDeliberate = isNew(LEFT_TRIGGER) || isNew(RIGHT_TRIGGER);
    this.buttons = pressed;
    const trigger = (index) => pad.buttons[index]?.value ?? 0;
    const travel = (x = 0) => Math.round((50 * Math.sign(x) * Math.max(Math.min(Math.abs(x), 1) - DEAD_ZONE, 0)) / (1 - DEAD_ZONE)) / 50;
    const [steering, throttle] = [-travel(pad.axes[0]), travel(trigger(RIGHT_TRIGGER) - trigger(LEFT_TRIGGER))];
    if (isDeliberate || this.gamepad !== `${steering},${throttle}`) this.drive({ steering, throttle, analog: true }, isDeliberate);
    this.gamepad = `${steering},${throttle}`;
  }
}
