// Draws as Mottle's rasterizer does, in two passes: one projects each Gaussian, and one blends the splats.

export const TEXTURE_WIDTH = 4096; // a table of values is a texture, row after row
export const QUADS_AT_ONCE = 4096;

export function preamble({ head }) {
  const { kind, terms = 0, turns = 0 } = head.basis ?? {};
  return `#version 300 es
    precision highp float;
    precision highp int;
    precision highp sampler2D;
    precision highp usampler2D;
    #define DEGREE ${head.sh_degree}
    #define STILL ${head.gaussians}
    #define TERMS ${terms}
    #define TURNS ${turns}
    #define FOURIER ${kind === "fourier"}
    #define ANTIALIASED ${Boolean(head.antialiased)}
    #define AT(table, index) texelFetch(table, ivec2((index) % ${TEXTURE_WIDTH}, (index) / ${TEXTURE_WIDTH}), 0)
  `;
}

export const COVER = `
  void main() {
    gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0);
  }`;

// Each pixel is one splat, in drawing order.
export const PROJECT = `
  uniform usampler2D order;
  uniform sampler2D means, logScales, rotations, opacityLogits, sh, motion;
  uniform mat3 axes; // the camera's right, down and forward, as columns
  uniform vec3 position;
  uniform vec2 size;
  uniform float focal, time, variance;
  layout(location = 0) out uvec4 place; // the centre and the long axis, in pixels
  layout(location = 1) out uvec4 look; // the short axis's length, the opacity and the colour

  float cell(int at) {
    return AT(motion, at).x;
  }

  void slice(int row, inout vec3 mean, inout vec4 rotation, inout float opacity) {
    int first = (2 + 3 * TERMS + 4 * TURNS) * (row - STILL);
    float away = time - cell(first), lifetimes = away * exp(-cell(first + 1)), term = away;
    opacity *= exp(-0.5 * lifetimes * lifetimes);
    for (int k = 0; k < TERMS; k++) {
      int travel = first + 2 + 3 * k, turning = first + 2 + 3 * TERMS + 4 * k;
      mean += term * vec3(cell(travel), cell(travel + 1), cell(travel + 2));
      if (k < TURNS) rotation += term * vec4(cell(turning), cell(turning + 1), cell(turning + 2), cell(turning + 3));
      term = FOURIER ? sin(3.14159265 * mod(float(k + 1) * time, 2.0)) : term * away;
    }
  }

  vec3 colorOf(int row, vec3 direction) {
    #define SH(k) AT(sh, (DEGREE + 1) * (DEGREE + 1) * row + k).rgb
    float x = direction.x, y = direction.y, z = direction.z, xx = x * x, yy = y * y, zz = z * z;
    vec3 color = 0.5 + 0.28209479 * SH(0);
    #if DEGREE > 0
      color += 0.48860251 * (z * SH(2) - y * SH(1) - x * SH(3));
    #endif
    #if DEGREE > 1
      color += 1.09254843 * (x * y * SH(4) - y * z * SH(5) - x * z * SH(7))
        + 0.31539157 * (3.0 * zz - 1.0) * SH(6) + 0.54627422 * (xx - yy) * SH(8);
    #endif
    #if DEGREE > 2
      color += -0.59004359 * (y * (3.0 * xx - yy) * SH(9) + x * (xx - 3.0 * yy) * SH(15))
        + 2.89061144 * x * y * z * SH(10) - 0.45704580 * (5.0 * zz - 1.0) * (y * SH(11) + x * SH(13))
        + 0.37317633 * z * (5.0 * zz - 3.0) * SH(12) + 1.44530572 * z * (xx - yy) * SH(14);
    #endif
    return max(color, 0.0);
  }

  // Turns a vector back by a unit quaternion (w, x, y, z).
  vec3 unturned(vec3 v, vec4 q) {
    return v + 2.0 * cross(q.yzw, cross(q.yzw, v) - q.x * v);
  }

  void main() {
    place = look = uvec4(0);
    int row = int(texelFetch(order, ivec2(gl_FragCoord.xy), 0).x);
    vec3 mean = AT(means, row).xyz;
    vec4 rotation = AT(rotations, row);
    float opacity = 1.0 / (1.0 + exp(-AT(opacityLogits, row).x));
    if (TERMS > 0 && row >= STILL) slice(row, mean, rotation, opacity);
    rotation = normalize(rotation);

    // The covariance on the screen is [a b; b c], from how a pixel moves along each of the Gaussian's own axes.
    vec3 seen = (mean - position) * axes, scales = exp(AT(logScales, row).xyz) * (focal / seen.z);
    vec2 centre = focal * seen.xy / seen.z, slope = clamp(centre, -0.65 * size, 0.65 * size) / focal;
    vec3 across = scales * unturned(axes[0] - slope.x * axes[2], rotation);
    vec3 down = scales * unturned(axes[1] - slope.y * axes[2], rotation), normal = cross(across, down);
    float a = dot(across, across), b = dot(across, down), c = dot(down, down);
    float sharp = dot(normal, normal), determinant = sharp + variance * (a + c + variance);
    if (ANTIALIASED) opacity *= sqrt(sharp / determinant);
    vec2 reach = 3.33 * sqrt(vec2(a, c) + variance);
    if (!(opacity > 1.0 / 255.0 && all(lessThan(abs(centre) - reach, 0.5 * size)))) return;

    float apart = 0.5 * (a - c), spread = length(vec2(apart, b)), major = 0.5 * (a + c) + spread + variance;
    vec2 axis = apart >= 0.0 ? vec2(apart + spread + 1e-9, b) : vec2(b, spread - apart + 1e-9);
    vec3 color = colorOf(row, normalize(mean - position));
    place = floatBitsToUint(vec4(centre, sqrt(major) * normalize(axis)));
    look = uvec4(floatBitsToUint(vec2(sqrt(determinant / major), opacity)), packHalf2x16(color.rg), floatBitsToUint(color.b));
  }`;

// There is no depth buffer, and so no far plane.
export const SPREAD = `
  uniform usampler2D places, looks;
  uniform vec2 size;
  uniform int first;
  out vec2 offset; // from the centre, in standard deviations
  flat out vec4 paint;

  void main() {
    int splat = first + gl_VertexID / 4;
    uvec4 look = AT(looks, splat);
    vec4 place = uintBitsToFloat(AT(places, splat));
    paint = vec4(unpackHalf2x16(look.z), uintBitsToFloat(look.wy));
    offset = sqrt(2.0 * log(max(255.0 * paint.a, 1.0))) * (vec2(gl_VertexID & 1, (gl_VertexID >> 1) & 1) * 2.0 - 1.0);
    vec2 minor = vec2(-place.w, place.z) * (uintBitsToFloat(look.x) / max(length(place.zw), 1e-9));
    gl_Position = vec4((place.xy + offset.x * place.zw + offset.y * minor) * vec2(2.0, -2.0) / size, 0.0, 1.0);
  }`;

export const BLEND = `
  in vec2 offset;
  flat in vec4 paint;
  out vec4 color;

  void main() {
    float alpha = min(paint.a * exp(-0.5 * dot(offset, offset)), 0.99);
    color = vec4(paint.rgb, 1.0) * alpha * step(1.0 / 255.0, alpha);
  }`;

export const SHOW = `
  uniform sampler2D picture;
  out vec4 color;

  void main() {
    color = vec4(texelFetch(picture, ivec2(gl_FragCoord.xy), 0).rgb, 1.0);
  }`;
