// Draws the server's lines, dots and labels over the scene, where no splat can hide them.
// Their points are in viewer space. One that has a `handle` can be dragged.

const NEAREST = 1e-3;

function svgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

class Overlay {
  constructor(svg, viser) {
    this.group = svg.appendChild(svgElement("g", {}));
    this.viser = viser;
    this.marks = [];
    this.drawnFor = null;
    this.following = false;
  }

  show(marks) {
    this.marks = marks;
    this.drawnFor = null;
    if (!this.following) this.follow();
  }

  follow() {
    const { camera, canvas } = this.viser;
    const view = [camera.matrixWorld.elements, camera.fov, canvas.clientWidth, canvas.clientHeight].join();
    if (view !== this.drawnFor) this.group.replaceChildren(...this.marks.flatMap((mark) => this.draw(mark)));
    this.drawnFor = view;
    this.following = this.marks.length > 0;
    if (this.following) requestAnimationFrame(() => this.follow());
  }

  draw({ kind, points, color, handle, text }) {
    const local = points.map((point) => this.inCamera(point));
    const grip = handle ? { "data-handle": handle } : {};
    if (kind === "line") {
      const d = local.slice(1).map((end, index) => this.segment(local[index], end)).join("");
      const line = svgElement("path", { d, stroke: color, class: handle ? "ring" : "line" });
      return [svgElement("path", { d, class: handle ? "reach" : "halo", ...grip }), line];
    }
    if (local[0].z > -NEAREST) return [];
    const [x, y] = this.onScreen(local[0]);
    if (kind === "dot") return [svgElement("circle", { cx: x, cy: y, r: handle ? 8 : 4.5, fill: color, ...grip })];
    return [Object.assign(svgElement("text", { x, y: y - 12, fill: color }), { textContent: text })];
  }

  // The part that lies in front of the camera, as path data.
  segment(a, b) {
    const [front, back] = a.z < b.z ? [a, b] : [b, a];
    if (front.z > -NEAREST) return "";
    const end = back.z > -NEAREST ? front.clone().lerp(back, (-NEAREST - front.z) / (back.z - front.z)) : back;
    return `M${this.onScreen(front)}L${this.onScreen(end)}`;
  }

  inCamera(point) {
    const { camera, nodeRefFromName } = this.viser;
    const vector = camera.position.clone().fromArray(point);
    return vector.applyMatrix4(nodeRefFromName[""].matrixWorld).applyMatrix4(camera.matrixWorldInverse);
  }

  onScreen({ x, y, z }) {
    const { camera, canvas } = this.viser;
    const focal = canvas.clientHeight / 2 / Math.tan((camera.fov * Math.PI) / 360);
    return [canvas.clientWidth / 2 - (focal * x) / z, canvas.clientHeight / 2 + (focal * y) / z];
  }
}
