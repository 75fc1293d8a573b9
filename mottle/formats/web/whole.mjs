// Opens the scene that the page holds. page.html supplies `embedded`.

import { decode } from "./decoder.mjs";
import { Renderer } from "./renderer.mjs";

export async function openScene(gl, settings) {
  const scene = await decode(embedded("scene"));
  performance.mark("decoded");
  const renderer = new Renderer(gl, scene, settings.background);
  renderer.put(0, scene);
  return { draw: (camera, time) => renderer.draw(camera, time), clip: scene.motion && scene.head.clip };
}
