// Draws a decoded scene with WebGL 2.

import { BLEND, COVER, PROJECT, QUADS_AT_ONCE, SHOW, SPREAD, TEXTURE_WIDTH, preamble } from "./shaders.mjs";
import { Sorter } from "./sorter.mjs";

const DILATION = 0.3; // px^2, as in training

export class Renderer {
  /** It has room for the scene's rows, which `put` fills. */
  constructor(gl, scene, background) {
    const { head, count } = scene;
    this.gl = gl;
    this.background = background;
    this.variance = head.antialiased ? (head.filter_variance ?? DILATION) : DILATION;
    this.sorter = new Sorter(scene);
    this.units = new Map(); // of the textures, by the name that the shaders use

    this.columns = [ // the name, the texels in a row, their format and layout, and the values in each
      ["means", 1, gl.RGB32F, gl.RGB, 3],
      ["logScales", 1, gl.RGB32F, gl.RGB, 3],
      ["rotations", 1, gl.RGBA32F, gl.RGBA, 4],
      ["opacityLogits", 1, gl.R32F, gl.RED, 1],
      ["sh", (head.sh_degree + 1) ** 2, gl.RGB16F, gl.RGB, 3],
    ];
    for (const [name, texels, format] of this.columns) this.addTable(name, texels * count, format);
    const motion = this.sorter.motion ?? new Float32Array(1);
    this.addTable("motion", motion.length, gl.R32F);
    this.fill(motion, gl.RED, gl.FLOAT, 1);
    this.addTable("order", count, gl.R32UI);
    this.splats = this.framebuffer(["places", "looks"].map((name) => this.addTable(name, count, gl.RGBA32UI)));

    // Eight bits would lose the faint splats, and clip the bright ones.
    const blendsHalves = gl.getExtension("EXT_color_buffer_float") || gl.getExtension("EXT_color_buffer_half_float");
    this.pictureFormat = blendsHalves ? gl.RGBA16F : gl.RGBA8;
    this.resize(1, 1);

    const start = preamble(scene);
    this.project = this.link(start + COVER, start + PROJECT);
    this.blend = this.link(start + SPREAD, start + BLEND);
    this.show = this.link(start + COVER, start + SHOW);
    const corners = new Uint16Array(6 * QUADS_AT_ONCE).map((_, i) => 4 * Math.floor(i / 6) + [0, 1, 2, 2, 1, 3][i % 6]);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, corners, gl.STATIC_DRAW);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    if (gl.getError() === gl.OUT_OF_MEMORY) throw new Error("It does not fit in this device's memory.");
  }

  put(first, rows) {
    for (const [name, texels, , layout, channels] of this.columns) {
      this.select(name);
      this.fill(rows[name], layout, this.gl.FLOAT, channels, texels * first);
    }
  }

  /** `camera` has a position, the unit vectors right, down and forward, a near plane, and a focal length in pixels. */
  draw(camera, time) {
    const { gl } = this, size = [gl.drawingBufferWidth, gl.drawingBufferHeight], order = this.sorter.order(camera, time);
    if (size.some((pixels, axis) => pixels !== this.size[axis])) this.resize(...size);
    this.select("order");
    this.fill(order, gl.RED_INTEGER, gl.UNSIGNED_INT, 1);

    let uniforms = this.begin(this.project, this.splats, TEXTURE_WIDTH, Math.ceil(order.length / TEXTURE_WIDTH));
    gl.uniformMatrix3fv(uniforms.axes, false, [...camera.right, ...camera.down, ...camera.forward]);
    gl.uniform3fv(uniforms.position, camera.position);
    gl.uniform2fv(uniforms.size, size);
    gl.uniform1f(uniforms.focal, camera.focal);
    gl.uniform1f(uniforms.time, time);
    gl.uniform1f(uniforms.variance, this.variance);
    gl.drawArrays(gl.TRIANGLES, 0, 3);

    uniforms = this.begin(this.blend, this.picture, ...size);
    gl.clearColor(...this.background, 1);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.uniform2fv(uniforms.size, size);
    gl.enable(gl.BLEND);
    for (let first = 0; first < order.length; first += QUADS_AT_ONCE) {
      gl.uniform1i(uniforms.first, first);
      gl.drawElements(gl.TRIANGLES, 6 * Math.min(order.length - first, QUADS_AT_ONCE), gl.UNSIGNED_SHORT, 0);
    }
    gl.disable(gl.BLEND);

    this.begin(this.show, null, ...size);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  begin({ program, uniforms }, target, width, height) {
    this.gl.useProgram(program);
    this.gl.bindFramebuffer(this.gl.FRAMEBUFFER, target);
    this.gl.viewport(0, 0, width, height);
    return uniforms;
  }

  resize(width, height) {
    this.gl.deleteFramebuffer(this.picture ?? null);
    this.gl.deleteTexture(this.pictureTexture ?? null);
    this.pictureTexture = this.addTexture("picture", width, height, this.pictureFormat);
    this.picture = this.framebuffer([this.pictureTexture]);
    this.size = [width, height];
  }

  select(name) {
    if (!this.units.has(name)) this.units.set(name, this.units.size);
    this.gl.activeTexture(this.gl.TEXTURE0 + this.units.get(name));
  }

  addTexture(name, width, height, format) {
    const { gl } = this, texture = gl.createTexture();
    if (Math.max(width, height) > gl.getParameter(gl.MAX_TEXTURE_SIZE)) throw new Error("It is too large for this device.");
    this.select(name);
    gl.bindTexture(gl.TEXTURE_2D, texture);
    gl.texStorage2D(gl.TEXTURE_2D, 1, format, width, height);
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    return texture;
  }

  addTable(name, texels, format) {
    return this.addTexture(name, TEXTURE_WIDTH, Math.ceil(texels / TEXTURE_WIDTH) || 1, format);
  }

  /** Puts `values` into the selected table from the texel `start` on, a few megabytes at a time. */
  fill(values, layout, type, channels, start = 0) {
    for (let done = 0, texels = values.length / channels; done < texels; ) {
      const x = (start + done) % TEXTURE_WIDTH, y = Math.floor((start + done) / TEXTURE_WIDTH);
      const width = Math.min(texels - done, TEXTURE_WIDTH - x), height = x ? 1 : Math.min(Math.floor((texels - done) / width), 64);
      this.gl.texSubImage2D(this.gl.TEXTURE_2D, 0, x, y, width, height, layout, type, values, channels * done);
      done += width * height;
    }
  }

  framebuffer(textures) {
    const { gl } = this, target = gl.createFramebuffer(), slots = textures.map((_, i) => gl.COLOR_ATTACHMENT0 + i);
    gl.bindFramebuffer(gl.FRAMEBUFFER, target);
    textures.forEach((texture, i) => gl.framebufferTexture2D(gl.FRAMEBUFFER, slots[i], gl.TEXTURE_2D, texture, 0));
    gl.drawBuffers(slots);
    return target;
  }

  /** A program whose samplers are bound by name, and the locations of its uniforms. */
  link(vertex, fragment) {
    const { gl } = this, program = gl.createProgram(), uniforms = {};
    const shaders = [[gl.VERTEX_SHADER, vertex], [gl.FRAGMENT_SHADER, fragment]].map(([kind, source]) => {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
      return shader;
    });
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = [...shaders.map((shader) => gl.getShaderInfoLog(shader)), gl.getProgramInfoLog(program)];
      throw new Error(`The graphics driver refused its shaders. ${logs.join("")}`);
    }
    gl.useProgram(program);
    for (let i = 0; i < gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS); i++) {
      const { name } = gl.getActiveUniform(program, i);
      uniforms[name] = gl.getUniformLocation(program, name);
      if (this.units.has(name)) gl.uniform1i(uniforms[name], this.units.get(name));
    }
    return { program, uniforms };
  }
}
