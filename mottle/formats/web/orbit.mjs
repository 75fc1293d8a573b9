// A camera that orbits a target, and the pointers and keys that move it.

const STEEPEST = Math.PI / 2 - 0.01;
const KEY_PIXELS = 30, KEY_ZOOM = 1.15;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const mix = (a, u, b, v) => a.map((each, i) => u * each + v * b[i]);
const normalized = (a) => a.map((each) => each / Math.hypot(...a));

export class Orbit {
  /** `view` is the first view. `changed` is called whenever the camera has moved. */
  constructor(view, changed) {
    this.view = view;
    this.changed = changed;
    this.reset();
  }

  reset() {
    const { position, target, up } = this.view, ahead = mix(target, 1, position, -1);
    this.target = target;
    this.distance = Math.hypot(...ahead);
    this.heading = normalized(mix(ahead, 1, up, -dot(ahead, up)));
    this.pitch = Math.asin(dot(ahead, up) / this.distance);
    this.changed();
  }

  /** For a picture of so many pixels. One that is narrow, such as an upright phone's, shows the first view's whole width. */
  camera(width, height) {
    const { up, fov, aspect, radius, clearance } = this.view;
    const forward = mix(this.heading, Math.cos(this.pitch), up, Math.sin(this.pitch)), right = cross(this.heading, up);
    return {
      position: mix(this.target, 1, forward, -this.distance),
      right,
      down: cross(forward, right),
      forward,
      focal: Math.min(height, width / aspect) / 2 / Math.tan((fov * Math.PI) / 360),
      near: Math.max(Math.min(radius / 200, this.distance / 4), clearance * this.distance),
    };
  }

  /** Like `pan`, it takes how far a pointer was dragged. */
  turn(x, y) {
    const rate = Math.PI / Math.min(innerWidth, innerHeight), right = cross(this.heading, this.view.up);
    this.heading = normalized(mix(this.heading, Math.cos(rate * x), right, Math.sin(rate * x)));
    this.pitch = Math.max(-STEEPEST, Math.min(this.pitch - rate * y, STEEPEST));
    this.changed();
  }

  pan(x, y) {
    const { right, down, focal } = this.camera(innerWidth, innerHeight);
    this.target = mix(this.target, 1, mix(right, x, down, y), -this.distance / focal);
    this.changed();
  }

  zoom(factor) {
    this.distance = Math.max(this.view.radius / 1000, Math.min(this.distance / factor, this.view.radius * 1000));
    this.changed();
  }
}

export function steer(orbit, canvas) {
  const pointers = new Map();
  const span = () => {
    const [a, b] = pointers.values();
    return Math.max(Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY), 1);
  };
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  });
  for (const end of ["pointerup", "pointercancel"]) canvas.addEventListener(end, (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId), before = pointers.size === 2 && span();
    if (!last) return;
    pointers.set(event.pointerId, event);
    const x = (event.clientX - last.clientX) / pointers.size, y = (event.clientY - last.clientY) / pointers.size;
    if (before) orbit.zoom(span() / before);
    if (pointers.size > 1 || event.buttons > 1 || event.shiftKey) orbit.pan(x, y);
    else orbit.turn(x, y);
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 8 : 1); // a touchpad's pinch holds Ctrl
    orbit.zoom(Math.exp(-Math.max(-200, Math.min(pixels, 200)) / 800));
  }, { passive: false });

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (arrow) orbit[event.shiftKey ? "pan" : "turn"](KEY_PIXELS * arrow[0], KEY_PIXELS * arrow[1]);
    else if (["+", "=", "-"].includes(event.key)) orbit.zoom(event.key === "-" ? 1 / KEY_ZOOM : KEY_ZOOM);
    else if (event.key.toLowerCase() === "r") orbit.reset();
    else return;
    event.preventDefault();
  });
}
