// Turns the pointer into gestures: strokes, clicks, and drags of a handle. All else goes to viser's camera.

const CLICK_PIXELS = 4; // a pointer that moves farther is dragging
const STEP_PIXELS = 3; // between the points of a stroke

class Pointer {
  constructor(svg, canvas, send) {
    Object.assign(this, { canvas, send, state: {}, press: null, orbiting: false });
    this.trace = svg.appendChild(svgElement("path", {}));
    this.tip = svg.appendChild(svgElement("circle", { class: "tip", r: 0 }));
    // Capturing, so that a stroke is taken before the camera's controls hear of it.
    addEventListener("pointerdown", (event) => this.down(event), true);
    addEventListener("pointermove", (event) => this.move(event), true);
    addEventListener("pointerup", (event) => this.up(event), true);
    addEventListener("pointercancel", () => this.cancel(), true);
    canvas.addEventListener("dblclick", (event) => this.report("double-click", event, [this.place(event)]));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault()); // Ctrl-click, on a Mac
  }

  show(state) {
    if (state.input !== this.state.input) this.cancel();
    this.state = state;
    this.tip.setAttribute("r", state.input === "brush" && this.tip.hasAttribute("cx") ? state.brush / 2 : 0);
    this.canvas.classList.toggle("mottle-aiming", state.input !== null);
  }

  // Returns whether a stroke was being drawn.
  cancel() {
    const drawing = this.press?.kind === "stroke";
    this.press = null;
    this.trace.setAttribute("d", "");
    return drawing;
  }

  down(event) {
    const handle = event.target.dataset?.handle;
    if (event.button !== 0 || !event.isPrimary || !(handle || event.target === this.canvas)) return;
    const draws = ["rectangle", "lasso", "brush"].includes(this.state.input) && !this.orbiting;
    const kind = handle ? "drag" : draws ? "stroke" : "click";
    this.press = { kind, handle, id: event.pointerId, points: [this.place(event)] };
    document.activeElement?.blur(); // so that keys no longer go to a field of the panel
    if (kind === "click") return;
    event.stopPropagation();
    event.preventDefault();
  }

  move(event) {
    const place = this.place(event);
    const { press, state } = this;
    const overScene = event.target === this.canvas;
    this.tip.setAttribute("cx", place[0]);
    this.tip.setAttribute("cy", place[1]);
    this.tip.setAttribute("r", state.input === "brush" && overScene ? state.brush / 2 : 0);
    if (press?.id !== event.pointerId) return;
    const moved = Math.hypot(place[0] - press.points.at(-1)[0], place[1] - press.points.at(-1)[1]);
    if (press.kind === "drag") {
      this.report("drag", event, [press.points[0], place], press.handle);
    } else if (press.kind === "click") {
      if (moved > CLICK_PIXELS) this.press = null;
    } else if (moved >= STEP_PIXELS) {
      press.points.splice(state.input === "rectangle" ? 1 : Infinity, 1, place);
      this.drawStroke(press.points);
    }
  }

  up(event) {
    const { press } = this;
    if (press?.id !== event.pointerId) return;
    this.cancel();
    if (press.kind === "drag") this.report("drop", event, [press.points[0], this.place(event)], press.handle);
    else if (press.kind === "stroke") this.report("stroke", event, [...press.points, this.place(event)]);
    else if (this.state.input === "click") this.report("click", event, press.points);
  }

  drawStroke(points) {
    const { input, brush } = this.state;
    const [[left, top], [right, bottom]] = [points[0], points.at(-1)];
    const outline = input === "rectangle" ? `${left},${top}H${right}V${bottom}H${left}` : points.join("L");
    this.trace.setAttribute("d", `M${outline}${input === "brush" ? "" : "Z"}`);
    this.trace.setAttribute("class", input === "brush" ? "brush" : "outline");
    this.trace.setAttribute("stroke-width", input === "brush" ? brush : 2);
  }

  place(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  report(kind, event, points, name = "") {
    const takes = event.ctrlKey || event.metaKey || event.altKey;
    const combine = event.shiftKey ? (takes ? "Intersect" : "Add") : takes ? "Subtract" : null;
    this.send({ kind, name, points, combine, window: [this.canvas.clientWidth, this.canvas.clientHeight] });
  }
}
