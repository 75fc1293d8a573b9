// Loads the chunks of a Streamed SOG. They wait as bytes, and become floats one run of rows at a time.

export async function fetched(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`The server answered ${response.status} for ${response.url}.`);
  return response;
}

/** An image's exact RGBA bytes. A 2D canvas would multiply the colours by their alpha. */
async function pixelsOf(gl, url) {
  const image = await createImageBitmap(await (await fetched(url)).blob(), { premultiplyAlpha: "none", colorSpaceConversion: "none" });
  const texture = gl.createTexture(), target = gl.createFramebuffer(), bytes = new Uint8Array(4 * image.width * image.height);
  gl.activeTexture(gl.TEXTURE15); // which the renderer leaves free
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, image);
  gl.bindFramebuffer(gl.FRAMEBUFFER, target);
  gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  gl.readPixels(0, 0, image.width, image.height, gl.RGBA, gl.UNSIGNED_BYTE, bytes);
  gl.deleteFramebuffer(target);
  gl.deleteTexture(texture);
  image.close();
  return bytes;
}

export async function loadChunk(gl, name) {
  const url = new URL(name, location.href), meta = await (await fetched(url)).json();
  if (meta.version !== 2) throw new Error(`It reads SOG version 2, and ${name} is not.`);
  const files = ["means", "quats", "scales", "sh0", "shN"].flatMap((part) => meta[part]?.files ?? []);
  const [low, high, quats, scales, base, palette, labels] = await Promise.all(files.map((file) => pixelsOf(gl, new URL(file, url))));
  return { meta, degree: meta.shN?.bands ?? 0, low, high, quats, scales, base, palette, labels };
}

/** So many rows of a chunk, as the renderer takes them. */
export function rowsOf({ meta, degree, low, high, quats, scales, base, palette, labels }, first, count) {
  const terms = (degree + 1) ** 2, { mins, maxs } = meta.means, book = meta.shN?.codebook;
  const [means, logScales, rotations, opacityLogits, sh] = [3, 3, 4, 1, 3 * terms].map((width) => new Float32Array(width * count));
  for (let row = 0, at = 4 * first; row < count; row++, at += 4) {
    const omitted = quats[at + 3] & 3, opacity = Math.min(Math.max(base[at + 3] / 255, 1e-6), 1 - 1e-6);
    let rest = 1;
    for (let axis = 0; axis < 3; axis++) {
      const warped = mins[axis] + ((maxs[axis] - mins[axis]) * (low[at + axis] + 256 * high[at + axis])) / 65535;
      const component = (quats[at + axis] / 255 - 0.5) * Math.SQRT2;
      means[3 * row + axis] = Math.sign(warped) * Math.expm1(Math.abs(warped));
      logScales[3 * row + axis] = meta.scales.codebook[scales[at + axis]];
      sh[3 * terms * row + axis] = meta.sh0.codebook[base[at + axis]];
      rotations[4 * row + axis + (axis >= omitted)] = component;
      rest -= component * component;
    }
    rotations[4 * row + omitted] = Math.sqrt(Math.max(rest, 0));
    opacityLogits[row] = Math.log(opacity / (1 - opacity));
    if (terms === 1) continue;
    let from = 4 * (terms - 1) * (labels[at] + 256 * labels[at + 1]);
    for (let to = 3 * terms * row + 3; to < 3 * terms * (row + 1); to += 3, from += 4) {
      for (let channel = 0; channel < 3; channel++) sh[to + channel] = book[palette[from + channel]];
    }
  }
  return { means, logScales, rotations, opacityLogits, sh };
}
