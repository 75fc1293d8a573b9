// Shows a page's scene. In a page that streams, `openScene` is that of streaming.mjs.

import { Orbit, steer } from "./orbit.mjs";
import { playClip } from "./timeline.mjs";
import { openScene } from "./whole.mjs";

const element = (id) => document.getElementById(id);
const settings = JSON.parse(element("settings").textContent), canvas = document.querySelector("canvas");
const context = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
let renderer = null, shownTime = 0, pending = false;

function draw() {
  const ratio = Math.min(devicePixelRatio, 2);
  const width = Math.round(ratio * innerWidth) || 1, height = Math.round(ratio * innerHeight) || 1;
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  renderer?.draw(orbit.camera(context.drawingBufferWidth, context.drawingBufferHeight), shownTime);
}

// A frame is drawn only when something has changed.
function redraw() {
  if (pending || !renderer) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    draw();
  });
}

async function load() {
  try {
    if (!context) throw new Error("It needs a browser with WebGL 2.");
    renderer = await openScene(context, settings, (status) => {
      element("status").textContent = status;
      redraw();
    });
    if (renderer.clip && element("timeline").hidden) {
      playClip(renderer.clip, element("timeline"), (time) => {
        shownTime = time;
        redraw();
      });
    }
    element("status").textContent = settings.caption ?? "";
    draw();
    performance.mark("drawn");
    element("controls").hidden = false;
  } catch (error) {
    element("status").textContent = `This page cannot show its scene. ${error.message}`;
  }
}

const orbit = new Orbit(settings.view, redraw);
steer(orbit, canvas);
element("reset").addEventListener("click", () => orbit.reset());
addEventListener("resize", redraw);
// A phone takes the GPU's memory from a page in the background.
canvas.addEventListener("webglcontextlost", (event) => {
  event.preventDefault();
  renderer?.close?.();
  renderer = null;
  element("status").textContent = "The browser has taken away the page's graphics. Reload it if they do not return.";
});
canvas.addEventListener("webglcontextrestored", load);
load();
