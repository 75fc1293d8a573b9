// Decodes a .mottle file to the same bits as Mottle does. It runs in browsers and in Node 18 or later, and
// imports nothing. docs/internals/mottle-format.md specifies the format, and this file uses its terms.

const MAGIC = [0x89, 0x4d, 0x4f, 0x54, 0x54, 0x4c, 0x45, 0x0a];
const NEWEST_VERSION = 2;
const MOST_GAUSSIANS = 100e6, ANY_RATIO_GAUSSIANS = 1e6, MOST_PARAMETERS = 1 << 20;
const LARGEST = 32767, LARGEST_LOG_STEP = 15360, DEEPEST = 40, GROUP = 32;
const BODY = ["weight", "long", "middle", "short"];
const SHOWING = [...BODY, "opacity", "plainness"];
const f32 = Math.fround;

/**
 * Takes the bytes of a file, as a Uint8Array or an ArrayBuffer. Resolves to its `head`, the `count` of Gaussians,
 * and a Float32Array for each column, row after row: `means`, `logScales`, `rotations` (w, x, y, z),
 * `opacityLogits`, `sh` (red, green and blue for each coefficient) and `motion`, which is null in a static scene.
 */
export async function decode(data) {
  const bytes = data instanceof Uint8Array ? data : new Uint8Array(data);
  const { version, sections } = readContainer(bytes);
  const head = JSON.parse(new TextDecoder().decode(sections.get("HEAD")));
  const basis = version > 1 ? head.basis : null, still = head.gaussians, moving = version > 1 ? head.moving?.gaussians : 0;
  const most = Math.min(MOST_GAUSSIANS, Math.max(ANY_RATIO_GAUSSIANS, bytes.length)), count = still + moving;
  check(isWhole(still, 0, most) && isWhole(moving, 0, most - still), "its count of Gaussians is impossible");
  check(isWhole(head.sh_degree, 0, 3), "its SH degree is impossible");
  check(version === 1 || isBasis(basis), "its basis of motion is impossible");

  const widths = { means: 3, logScales: 3, rotations: 4, opacityLogits: 1, sh: 3 * (head.sh_degree + 1) ** 2 };
  if (basis) widths.motion = 2 + 3 * basis.terms + 4 * basis.turns;
  const columns = (make) => Object.fromEntries(Object.entries(widths).map(([name, width]) => [name, make(name, width)]));
  const whole = columns((_, width) => new Float32Array(width * count));
  const parts = [[head, 0, still, ["GEOM", "LOOK"], null], [head.moving, still, count, ["MOVE", "SHOW"], basis]];
  for (const [cube, first, end, names, itsBasis] of parts) {
    check(names.every((name) => sections.has(name) === first < end), "its sections do not match its counts");
    if (first === end) continue;
    check(cube.side > 0 && [0, 1, 2].every((axis) => Number.isFinite(cube.corner?.[axis])), "its bounds are not a cube");
    const [shapes, looks] = await Promise.all(names.map((name) => Stream.open(sections.get(name))));
    readPart(shapes, looks, cube, itsBasis, columns((name, width) => whole[name].subarray(width * first, width * end)));
  }
  for (let row = 0; basis && row < still; row++) whole.motion.set([0.5, 16], widths.motion * row);
  return { head, count, motion: null, ...whole };
}

function check(condition, fault) {
  if (!condition) throw new Error(`The .mottle file is damaged: ${fault}.`);
}

const isWhole = (value, low, high) => Number.isInteger(value) && low <= value && value <= high;
const isBasis = (basis) =>
  ["polynomial", "fourier"].includes(basis?.kind) && isWhole(basis.terms, 1, 32) && isWhole(basis.turns, 0, basis.terms);
const clamp = (value, low, high) => (value < low ? low : value > high ? high : value);
const signed = (symbol) => (symbol >>> 1) ^ -(symbol & 1);
const bits = (value) => Math.min(32 - Math.clz32(value), 7);
const exp2 = (log) => ((1024 + (log & 1023)) << (log >> 10)) >> 10;
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

function log2(value) {
  const zeros = Math.clz32(value);
  return 1024 * (30 - zeros) + ((value << zeros) >>> 21);
}

// Math.pow need not be exact, and doubling is.
const POWERS_OF_TWO = new Float64Array(601).fill(1);
for (let i = 1; i <= 300; i++) {
  POWERS_OF_TWO[300 + i] = POWERS_OF_TWO[299 + i] * 2;
  POWERS_OF_TWO[300 - i] = POWERS_OF_TWO[301 - i] / 2;
}
const powerOfTwo = (exponent) => POWERS_OF_TWO[300 + exponent];

function integers(count, make) {
  const values = new Int32Array(count);
  for (let i = 0; i < count; i++) values[i] = make(i);
  return values;
}

// The container

function readContainer(bytes) {
  if (!MAGIC.every((byte, i) => bytes[i] === byte)) throw new Error("This is not a .mottle file.");
  const view = viewOf(bytes), end = bytes.length - 4, lengthAt = (at) => Number(view.getBigUint64(at, true));
  check(end >= 20 && lengthAt(12) === bytes.length, "it does not have the length that it declares");
  check(crc32(bytes.subarray(0, end)) === view.getUint32(end, true), "its checksum does not match");
  const version = view.getUint32(8, true), sections = new Map();
  const tooNew = (what) => new Error(`The .mottle file has ${what}, which needs a newer decoder.`);
  if (!isWhole(version, 1, NEWEST_VERSION)) throw tooNew(`version ${version}`);
  const known = ["HEAD", "GEOM", "LOOK", ...(version > 1 ? ["MOVE", "SHOW"] : [])];
  for (let at = 20; at < end; ) {
    const name = String.fromCharCode(...bytes.subarray(at, at + 4)), start = at + 12;
    check(start <= end && lengthAt(at + 4) <= end - start && !sections.has(name), "its sections overlap or repeat");
    if (/^[A-Z]/.test(name) && !known.includes(name)) throw tooNew(`the section ${JSON.stringify(name)}`);
    at = start + lengthAt(at + 4);
    sections.set(name, bytes.subarray(start, at));
  }
  check(sections.has("HEAD"), "it has no header");
  return { version, sections };
}

function crc32(bytes) {
  const table = integers(256, (value) => {
    for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
    return value;
  });
  let sum = -1;
  for (let i = 0; i < bytes.length; i++) sum = table[(sum ^ bytes[i]) & 255] ^ (sum >>> 8);
  return ~sum >>> 0;
}

// Streams

const LIMB = 1 << 24, PER_LIMB = 1 / LIMB; // a limb is also the sum of a table's probabilities
const SLOT_SHIFT = 14; // a table knows the first token of every 2^14 quantiles

async function inflate(block, most) {
  const reader = new Blob([block]).stream().pipeThrough(new DecompressionStream("deflate")).getReader();
  const next = () => reader.read().catch(() => check(false, "its parameters do not inflate"));
  const chunks = [];
  for (let chunk, size = 0; (chunk = (await next()).value); chunks.push(chunk)) {
    check((size += chunk.length) <= most, "it has too many parameters");
  }
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

/** The indices of `keys`, which are under 256, in a stable order of the keys; and where each key's run starts. */
function sortByKey(keys) {
  const starts = new Int32Array(257), order = new Int32Array(keys.length);
  for (let i = 0; i < keys.length; i++) starts[keys[i] + 1]++;
  for (let key = 0; key < 256; key++) starts[key + 1] += starts[key];
  const next = starts.slice();
  for (let i = 0; i < keys.length; i++) order[next[keys[i]]++] = i;
  return { order, starts };
}

class Stream {
  static async open(section) {
    const end = section.length < 4 ? Infinity : 4 + viewOf(section).getUint32(0, true);
    check(end <= section.length && (section.length - end) % 4 === 0, "a stream is cut short");
    return new Stream(await inflate(section.subarray(4, end), 4 * MOST_PARAMETERS), viewOf(section.subarray(end)));
  }

  constructor(planes, words) {
    const n = planes.length >> 2;
    this.values = integers(n, (i) =>
      signed(planes[i] | (planes[n + i] << 8) | (planes[2 * n + i] << 16) | (planes[3 * n + i] << 24)));
    this.taken = 0;
    this.tables = new Map();
    this.words = words;
    this.bytesLeft = words.byteLength;
    // A number cannot hold the state's 64 bits, so it is high * 2^48 + middle * 2^24 + low.
    this.high = this.middle = this.low = 0;
    while (this.needsWord()) this.takeWord();
  }

  needsWord() {
    return this.high === 0 && this.middle < 256 && this.bytesLeft > 0;
  }

  takeWord() {
    const word = this.words.getInt32((this.bytesLeft -= 4), true);
    this.high = (this.middle << 8) | (this.low >> 16);
    this.middle = ((this.low & 0xffff) << 8) | (word >>> 24);
    this.low = word & (LIMB - 1);
  }

  /** Takes out the token whose interval begins at `start` and has this `size`. */
  consume(start, size) {
    const { high, middle } = this, rest = this.low - start;
    const carry = ((middle * size + rest) * PER_LIMB) | 0; // exact in float64; the low bits come from integers
    this.low = (Math.imul(middle, size) + rest) & (LIMB - 1);
    this.middle = (Math.imul(high, size) + carry) & (LIMB - 1);
    this.high = ((high * size + carry) * PER_LIMB) | 0;
    if (this.needsWord()) this.takeWord();
  }

  parameters(count, low, high) {
    const values = Array.from(this.values.subarray(this.taken, (this.taken += count)));
    check(values.length === count && values.every((each) => isWhole(each, low, high)), "a parameter is out of range");
    return values;
  }

  parameter(low, high) {
    return this.parameters(1, low, high)[0];
  }

  /** Null where the token is always 0. */
  table() {
    const roots = this.parameters(this.parameter(0, 196), 0, 1 << 15);
    if (roots.length < 2) return null;
    const squares = roots.map((root) => BigInt(root * root)), total = squares.reduce((sum, each) => sum + each);
    check(total > 0n, "a frequency table is empty");
    const sizes = squares.map((square) => 1 + Number((square * BigInt(LIMB - roots.length)) / total));
    sizes[roots.indexOf(Math.max(...roots))] += LIMB - sizes.reduce((sum, each) => sum + each);
    const starts = new Int32Array(sizes.length + 1), slots = new Uint8Array(LIMB >> SLOT_SHIFT);
    sizes.forEach((size, token) => {
      starts[token + 1] = starts[token] + size;
      slots.fill(token, Math.ceil(starts[token] / (1 << SLOT_SHIFT)));
    });
    return { starts, slots };
  }

  /** A symbol for each of the `contexts`, which are a Uint8Array. */
  batch(name, contexts) {
    if (!this.tables.has(name)) this.tables.set(name, Array.from({ length: this.parameter(0, 256) }, () => this.table()));
    const tables = this.tables.get(name), { order, starts } = sortByKey(contexts);
    check(starts[tables.length] === contexts.length, "a symbol has no frequency table");
    const symbols = new Int32Array(contexts.length), escaped = [];
    tables.forEach((table, context) => {
      if (table) this.tokens(table, order.subarray(starts[context], starts[context + 1]), symbols, escaped);
    });
    for (const i of escaped) {
      const rawBits = 5 + ((symbols[i] - 128) >> 2), rest = 24 - rawBits, raw = this.low >> rest;
      this.consume(raw << rest, 1 << rest);
      symbols[i] = ((4 + (symbols[i] & 3)) << rawBits) | raw;
    }
    return symbols;
  }

  tokens({ starts, slots }, places, symbols, escaped) {
    for (let i = 0; i < places.length; i++) {
      let token = slots[this.low >> SLOT_SHIFT];
      while (starts[token + 1] <= this.low) token++;
      this.consume(starts[token], starts[token + 1] - starts[token]);
      symbols[places[i]] = token;
      if (token >= 128) escaped.push(places[i]);
    }
  }

  /** Reads a model, and sets `out` to its value for the `features` from `first` on, which is clamped. */
  model(features, first, out, low, high) {
    const bias = 256 * this.parameter(1 - (1 << 20), (1 << 20) - 1), weights = this.parameters(features.length, -2047, 2047);
    const used = features.flatMap((feature, i) => (weights[i] ? [[feature.subarray(first), weights[i]]] : []));
    out.fill(bias);
    for (let i = 0; i < used.length; i += 4) { // one pass for four is much quicker than four
      const none = [used[0][0], 0], [a, b = none, c = none, d = none] = used.slice(i);
      addWeighted(out, ...a, ...b, ...c, ...d);
    }
    return shiftAndClamp(out, low, high);
  }

  close() {
    const left = this.high + this.middle + this.low + this.bytesLeft + this.values.length - this.taken;
    check(left === 0, "its symbols do not end where they should");
  }
}

function addWeighted(sums, a, s, b, t, c, u, d, v) {
  for (let i = 0; i < sums.length; i++) {
    sums[i] = (sums[i] + Math.imul(s, a[i]) + Math.imul(t, b[i]) + Math.imul(u, c[i]) + Math.imul(v, d[i])) | 0;
  }
}

function shiftAndClamp(sums, low, high) {
  for (let i = 0; i < sums.length; i++) sums[i] = clamp(sums[i] >> 8, low, high);
  return sums;
}

// The octree

const MASKS_BY_COUNT = Array.from({ length: 9 }, () => []);
for (let mask = 0; mask < 256; mask++) MASKS_BY_COUNT[mask.toString(2).replaceAll("0", "").length].push(mask);

/** With bit i moved to `i xor octant`. */
function mirrored(mask, octant) {
  if (octant & 1) mask = ((mask & 0x55) << 1) | ((mask >> 1) & 0x55);
  if (octant & 2) mask = ((mask & 0x33) << 2) | ((mask >> 2) & 0x33);
  return octant & 4 ? ((mask & 0x0f) << 4) | (mask >> 4) : mask;
}

const newNodes = (count) =>
  ({ octants: new Uint8Array(count), crowding: new Uint8Array(count), beside: new Uint8Array(count) });

/** For one depth: the mask of each node's children, and those children, of which there may be `room`. */
function readDepth(stream, { octants, crowding, beside }, room) {
  const counts = stream.batch("octree children", crowding);
  let total = 0, leaves = 0;
  for (let node = 0; node < counts.length; node++) {
    check(counts[node] <= 8, "a cell of its octree has more than eight children");
    total += counts[node];
    leaves += counts[node] ? 0 : 1;
    beside[node] += 8 * counts[node];
  }
  check(total + leaves <= room, "its octree holds more Gaussians than it declares");
  const ranks = stream.batch("octree masks", beside), masks = new Uint8Array(counts.length), children = newNodes(total);
  for (let node = 0, child = 0; node < counts.length; node++) {
    const choices = MASKS_BY_COUNT[counts[node]];
    check(ranks[node] < choices.length, "a mask of its octree is out of range");
    const mask = (masks[node] = mirrored(choices[ranks[node]], octants[node]));
    for (let left = mask; left; left &= left - 1, child++) {
      const octant = 31 - Math.clz32(left & -left), around = mirrored(mask, octant);
      children.octants[child] = octant;
      children.crowding[child] = counts[node] + 9 * (crowding[node] % 9);
      children.beside[child] = ((around >> 1) & 3) | ((around >> 2) & 4);
    }
  }
  return { masks, children, leaves };
}

/** In Morton order, each Gaussian's cell: its centre, its `depth` value and its slab. */
function readOctree(stream, count, roots) {
  const levels = [];
  let nodes = newNodes(roots), room = count;
  while (nodes.octants.length && levels.length < DEEPEST) {
    const { masks, children, leaves } = readDepth(stream, nodes, room);
    levels.push(masks);
    room -= leaves;
    nodes = children;
  }
  const crowds = nodes.octants.length ? stream.batch("octree crowds", new Uint8Array(nodes.octants.length)) : [];
  check(crowds.reduce((sum, more) => sum + more + 1, 0) === room, "its octree does not hold the Gaussians that it declares");

  const centres = new Float64Array(3 * count), depths = new Int32Array(count), slabs = new Int32Array(count);
  const visited = new Int32Array(DEEPEST + 1);
  let row = 0;
  function visit(slab, depth, x, y, z) {
    const node = visited[depth]++, mask = depth < DEEPEST ? levels[depth][node] : 0, away = powerOfTwo(DEEPEST - 1 - depth);
    for (let own = mask ? 0 : depth < DEEPEST ? 1 : 1 + crowds[node]; own > 0; own--, row++) {
      centres[3 * row] = x;
      centres[3 * row + 1] = y;
      centres[3 * row + 2] = z;
      depths[row] = 1024 * depth;
      slabs[row] = slab;
    }
    for (let left = mask; left; left &= left - 1) {
      const octant = 31 - Math.clz32(left & -left);
      visit(slab, depth + 1, x + (octant & 1 ? away : -away), y + (octant & 2 ? away : -away), z + (octant & 4 ? away : -away));
    }
  }
  const middle = powerOfTwo(DEEPEST);
  for (let slab = 0; slab < roots; slab++) visit(slab, 0, middle, middle, middle);
  return { centres, depths, slabs };
}

// Columns

/** The six shares of each of a level's `rows`. */
function sharesOf({ centres, slabs }, rows, stride, last) {
  const shares = new Int16Array(6 * rows.length), distances = new Float64Array(6), running = new Int32Array(6);
  const slabSide = powerOfTwo(DEEPEST + 1);
  for (let i = 0; i < rows.length; i++) {
    const row = rows[i], x = centres[3 * row], y = centres[3 * row + 1], z = centres[3 * row + 2];
    let least = Infinity;
    for (let j = 0; j < 6; j++) {
      const other = clamp(row + (2 * j - 5) * stride, 0, last), at = 3 * other;
      const across = centres[at] - x + (slabs[other] - slabs[row]) * slabSide;
      distances[j] = 1 + Math.abs(across) + Math.abs(centres[at + 1] - y) + Math.abs(centres[at + 2] - z);
      if (distances[j] < least) least = distances[j];
    }
    for (let j = 0, sum = 0; j < 6; j++) {
      const closeness = ((16 * least) / distances[j]) | 0;
      running[j] = sum += closeness * closeness;
    }
    for (let j = 0, before = 0; j < 6; j++) {
      const edge = ((256 * running[j]) / running[5]) | 0;
      shares[6 * i + j] = edge - before;
      before = edge;
    }
  }
  return shares;
}

/**
 * Sets a level's `means` from the neighbours' values, and its `clues` from their misses. `earlier` has a value and a
 * miss for each row of the earlier levels, in Morton order.
 */
function average({ first, rows, shares }, earlier, means, clues) {
  const last = 2 * (first - 1);
  for (let i = 0; i < rows.length; i++) {
    let value = 0, miss = 0;
    for (let j = 6 * i, at = 2 * i - 4, end = j + 6; j < end; j++, at += 2) {
      const other = at < 0 ? 0 : at > last ? last : at, share = shares[j];
      value = (value + Math.imul(share, earlier[other])) | 0;
      miss = (miss + Math.imul(share, earlier[other + 1])) | 0;
    }
    means[first + i] = value >> 8;
    clues[first + i] = log2((miss >> 8) + 1);
  }
}

/** Turns the `predictions` into values, and those of the `earlier` levels into the ones for the next. */
function applyCounts(predictions, symbols, logSteps, earlier, known) {
  for (let i = known - 1; earlier && i > 0; i--) {
    earlier[4 * i] = earlier[2 * i];
    earlier[4 * i + 1] = earlier[2 * i + 1];
  }
  for (let i = 0; i < predictions.length; i++) {
    const prediction = predictions[i], step = exp2(logSteps[i]), at = known ? 4 * i + 2 : 2 * i;
    const value = (predictions[i] = clamp((prediction + Math.imul(signed(symbols[i]), step)) | 0, -LARGEST, LARGEST));
    if (!earlier) continue;
    earlier[at] = value;
    earlier[at + 1] = Math.abs(value - prediction) + (step >> 2);
  }
}

function contextsOf(sizes) {
  const contexts = new Uint8Array(sizes.length);
  for (let i = 0; i < sizes.length; i++) contexts[i] = (sizes[i] + 4096) >> 9;
  return contexts;
}

/** What is decoded so far: `values` and their neighbours' `means`, by name and in coding order. */
class Known {
  constructor(cells) {
    const count = (this.count = cells.depths.length), mortonRows = (this.mortonRows = new Int32Array(count));
    let end = 0;
    this.levels = [0, 16, 8, 4, 2, 1].map((stride) => {
      const first = end, spacing = 2 * stride || GROUP, last = count - 1 - ((count - 1) % spacing);
      for (let row = stride; row < count; row += spacing) mortonRows[end++] = row;
      const rows = mortonRows.subarray(first, end);
      return { first, rows, stride, shares: stride ? sharesOf(cells, rows, stride, last) : null };
    });
    this.asAnchors = [{ first: 0, rows: mortonRows, stride: 0, shares: null }];
    this.values = { depth: this.inCodingOrder(cells.depths) };
    this.means = {};
    this.scratch = [2, 1, 1, 1].map((width) => new Int32Array(width * count));
  }

  inCodingOrder(values) {
    const { mortonRows } = this, ordered = new Int32Array(this.count);
    for (let i = 0; i < ordered.length; i++) ordered[i] = values[mortonRows[i]];
    return ordered;
  }

  inMortonOrder(values) {
    const { mortonRows } = this, ordered = new Int32Array(this.count);
    for (let i = 0; i < ordered.length; i++) ordered[mortonRows[i]] = values[i];
    return ordered;
  }

  features(given) {
    return ["depth", ...given].map((name) => this.values[name]);
  }

  derive(name, make) {
    this.values[name] = integers(this.count, make);
  }

  logSteps(stream, given, out = new Int32Array(this.count)) {
    return stream.model(this.features(given), 0, out, 0, LARGEST_LOG_STEP);
  }

  /** A column is smooth if it has a list of those that it `follows`. */
  column(stream, name, given, follows) {
    const [earlier, clues, sizes, logSteps] = this.scratch, features = this.features(given);
    const values = new Int32Array(this.count), means = follows && new Int32Array(this.count);
    this.logSteps(stream, given, logSteps);
    for (const level of follows ? this.levels : this.asAnchors) {
      const { first, rows, stride } = level, end = first + rows.length;
      if (!rows.length) continue;
      if (stride) average(level, earlier, means, clues);
      const around = stride ? [means, ...follows.map((other) => this.means[other])] : [];
      const predictions = stream.model([...features, ...around], first, values.subarray(first, end), -LARGEST, LARGEST);
      const expected = [...features, logSteps, ...(stride ? [clues] : [])];
      const contexts = contextsOf(stream.model(expected, first, sizes.subarray(first, end), -4096, 8191));
      applyCounts(predictions, stream.batch(name, contexts), logSteps.subarray(first), end < this.count ? earlier : null, first);
    }
    this.means[name] = means;
    return (this.values[name] = values);
  }

  hint(stream, name) {
    const values = new Int32Array(this.count);
    let sum = 0;
    stream.batch(name, new Uint8Array(Math.ceil(this.count / GROUP))).forEach((change, group) => {
      values.fill(512 * clamp((sum += signed(change)), -63, 63), GROUP * group, GROUP * (group + 1));
    });
    this.values[name] = this.inCodingOrder(values);
  }
}

// Harmonics

/** The rows' counts place by place, each for the rows that reach it, which come first in `order`. */
function readRows(stream, name, width, contexts) {
  const entries = stream.parameters(width, 0, width - 1), lengths = stream.batch(`${name} lengths`, contexts);
  check(new Set(entries).size === width, "an entry of its harmonics has two places");
  const unused = new Uint8Array(lengths.length), sizes = new Int32Array(lengths.length), places = [];
  for (let row = 0; row < lengths.length; row++) unused[row] = Math.max(width - lengths[row], 0);
  const { order, starts } = sortByKey(unused);
  for (let place = 0; starts[width - place] > 0; place++) {
    const placeContexts = new Uint8Array(starts[width - place]), counts = new Int16Array(placeContexts.length);
    for (let length = width; length > place; length--) {
      const ahead = Math.min((length - place + 6) >> 3, 2), end = starts[width - length + 1];
      for (let i = starts[width - length]; i < end; i++) placeContexts[i] = 3 * bits(sizes[i]) + ahead;
    }
    const symbols = stream.batch(`${name} ${Math.floor(place / 6)}`, placeContexts);
    for (let i = 0; i < counts.length; i++) sizes[i] += Math.abs((counts[i] = clamp(signed(symbols[i]), -LARGEST, LARGEST)));
    places.push(counts);
  }
  return { entries, order, places, sizes };
}

/** Adds a mix of luma, orange and green, which is rounded and then scaled, to three values of `sh`. */
function addColor(sh, at, luma, orange, green, scale) {
  const grey = 2365 * luma, warm = 2896 * orange, cold = grey - 1672 * green;
  sh[at] += f32(f32(cold + warm) * scale);
  sh[at + 1] += f32(f32(grey + 3344 * green) * scale);
  sh[at + 2] += f32(f32(cold - warm) * scale);
}

function addRows(sh, { entries, order, places }, logSteps, basis, coefficients) {
  const sums = new Float64Array(3 * coefficients), unit = powerOfTwo(-32);
  const channels = Int32Array.from(entries, (entry) => (entry % 3) * coefficients);
  const functions = Int32Array.from(entries, (entry) => Math.floor(entry / 3) * coefficients);
  for (let i = 0, length = places.length; ; i++) {
    while (length && places[length - 1].length <= i) length--;
    if (!length) return;
    for (let place = 0; place < length; place++) {
      const count = places[place][i], channel = channels[place], first = functions[place];
      if (count) for (let k = 0; k < coefficients; k++) sums[channel + k] += count * basis[first + k];
    }
    const row = order[i], scale = exp2(logSteps[row]) * unit;
    for (let k = 0; k < coefficients; k++) {
      addColor(sh, 3 * (coefficients * row + k), sums[k], sums[coefficients + k], sums[2 * coefficients + k], scale);
      sums[k] = sums[coefficients + k] = sums[2 * coefficients + k] = 0;
    }
  }
}

function readHarmonics(stream, known, sh) {
  const { count } = known, size = sh.length / count, coefficients = size / 3, width = size - 3;
  known.hint(stream, "sweep");
  const logSteps = known.inMortonOrder(known.logSteps(stream, [...SHOWING, "sweep"]));
  const shift = stream.parameter(-LARGEST_LOG_STEP, LARGEST_LOG_STEP);
  const basis = Float64Array.from(stream.parameters((coefficients - 1) * coefficients, -LARGEST, LARGEST));
  const usual = integers(Math.ceil(count / GROUP), (group) => {
    let sum = 0;
    for (let i = 0; i < GROUP; i++) sum += logSteps[Math.min(GROUP * group + i, count - 1)];
    return sum >> 5;
  });

  const anchors = readRows(stream, "sh anchors", width, new Uint8Array(usual.length));
  const busyness = new Uint8Array(usual.length), shared = new Float32Array(size * usual.length);
  anchors.order.forEach((group, i) => (busyness[group] = bits(anchors.sizes[i])));
  addRows(shared, anchors, usual.map((log) => clamp(log + shift, 0, LARGEST_LOG_STEP)), basis, coefficients);

  const activity = stream.batch("sh activity", busyness), contexts = new Uint8Array(count);
  for (let group = 0, row = 0; row < count; group++) {
    const anchor = shared.subarray(size * group, size * (group + 1));
    for (const end = Math.min(row + GROUP, count); row < end; row++) {
      sh.set(anchor, size * row);
      contexts[row] = 6 * Math.min(activity[group], 7) + 3 + clamp((logSteps[row] - usual[group]) >> 9, -3, 2);
    }
  }
  addRows(sh, readRows(stream, "sh", width, contexts), logSteps, basis, coefficients);
}

// The Gaussians

function readPart(shapes, looks, cube, basis, out) {
  const count = out.opacityLogits.length, briefest = basis && shapes.parameter(1, 20);
  const slabTimes = basis ? shapes.parameters(shapes.parameter(1, Math.min(count, 1 << 17)), -(1 << 30), 1 << 30) : [0];
  const cells = readOctree(shapes, count, slabTimes.length), known = new Known(cells);
  readShapes(shapes, known);
  writeShapes(known, cells, cube, out);
  if (basis) readMotion(shapes, known, basis, briefest, (row) => slabTimes[cells.slabs[row]], out);
  shapes.close();
  readLooks(looks, known, out);
  looks.close();
}

function readShapes(stream, known) {
  const [, long, middle, short] = BODY.map((name, i) => known.column(stream, name, BODY.slice(0, i), BODY.slice(0, i)));
  const [needle, wide, narrow] = ["needle", "wide gap", "narrow gap"].map(
    (name) => (known.values[name] = new Int32Array(known.count)),
  );
  for (let row = 0; row < known.count; row++) {
    const a = Math.abs(long[row] - middle[row]), b = Math.abs(middle[row] - short[row]);
    needle[row] = a > b ? 1024 : 0;
    wide[row] = log2(Math.max(a, b) + 128);
    narrow[row] = log2(Math.min(a, b) + 128);
  }
  for (const name of ["swing x", "swing y", "twist"]) known.column(stream, name, [...BODY, "needle", "wide gap", "narrow gap"]);
  for (const name of BODY.slice(1)) known.column(stream, `${name} offset`, BODY);
}

/** One component of a cross product, in float32. */
const crossed = (a, b, c, d) => f32(f32(a * b) - f32(c * d));

function writeShapes({ values, mortonRows }, { centres, depths }, { corner, side }, { means, logScales, rotations }) {
  const { needle, twist, "swing x": swingX, "swing y": swingY } = values, unit = side / powerOfTwo(DEEPEST + 1);
  const scales = BODY.slice(1).map((name) => values[name]), offsets = BODY.slice(1).map((name) => values[`${name} offset`]);
  const [left, top, front] = corner;
  for (let coded = 0; coded < depths.length; coded++) {
    const row = mortonRows[coded], a = swingX[coded] / 4096, b = swingY[coded] / 4096, t = twist[coded] / 4096;
    const swung = f32(f32(a * a) + f32(b * b)), tt = f32(t * t), n = f32(f32(1 + swung) * f32(1 + tt));
    const c = f32(f32(1 - tt) / n), s = f32((2 * t) / n), rest = f32(1 - swung);
    const w = (rotations[4 * row] = f32(rest * c));
    const x = (rotations[4 * row + 1] = f32(f32(2 * a * c) + f32(2 * b * s)));
    const y = (rotations[4 * row + 2] = f32(f32(2 * b * c) - f32(2 * a * s)));
    const z = (rotations[4 * row + 3] = f32(rest * s));

    const i = needle[coded] ? 1 : 0, j = i + 1, k = (i + 2) % 3, at = 3 * row;
    logScales[at] = scales[i][coded] / 1024;
    logScales[at + 1] = scales[j][coded] / 1024;
    logScales[at + 2] = scales[k][coded] / 1024;
    const vx = offsets[i][coded] / 16384, vy = offsets[j][coded] / 16384, vz = offsets[k][coded] / 16384;
    const mx = 2 * crossed(y, vz, z, vy), my = 2 * crossed(z, vx, x, vz), mz = 2 * crossed(x, vy, y, vx);
    const cell = side / powerOfTwo(depths[row] >> 10);
    means[at] = centres[at] * unit + left + f32(f32(vx + f32(w * mx)) + crossed(y, mz, z, my)) * cell;
    means[at + 1] = centres[at + 1] * unit + top + f32(f32(vy + f32(w * my)) + crossed(z, mx, x, mz)) * cell;
    means[at + 2] = centres[at + 2] * unit + front + f32(f32(vz + f32(w * mz)) + crossed(x, my, y, mx)) * cell;
  }
}

function readLooks(stream, known, { opacityLogits, sh }) {
  const size = sh.length / known.count;
  known.column(stream, "opacity", BODY, BODY);
  known.hint(stream, "plainness");
  if (size > 3) readHarmonics(stream, known, sh);
  known.column(stream, "luma", SHOWING, ["weight", "opacity"]);
  known.column(stream, "orange", [...SHOWING, "luma"], ["luma"]);
  known.column(stream, "green", [...SHOWING, "luma", "orange"], ["luma", "orange"]);
  const inOrder = (name) => known.inMortonOrder(known.values[name]);
  const [opacity, luma, orange, green] = ["opacity", "luma", "orange", "green"].map(inOrder);
  for (let row = 0; row < known.count; row++) {
    const u = Math.min(opacity[row], -64) / 1024;
    opacityLogits[row] = u - f32(1 / u);
    addColor(sh, size * row, luma[row], orange[row], green[row], 1 / (1 << 22));
  }
}

// Motion

/** Writes `terms` functions of `parts` values into each row of `motion`, from `offset` on. Returns the rows' speeds. */
function readTrack(stream, known, name, terms, parts, fourier, motion, offset) {
  const { count, values } = known, size = terms * parts, width = motion.length / count;
  const stored = stream.parameter(0, size), exponents = stream.parameters(terms, -200, 200);
  const gears = known.column(stream, "gear", ["life"]).map((gear) => clamp((gear + 512) >> 10, 0, 31));
  const grain = (values.grain = known.logSteps(stream, [...BODY, "life", "briefness", "gear"]));
  const unrest = (values.unrest = new Int32Array(count)), misfits = new Int32Array(count), sizes = new Int32Array(count);
  const components = Array.from({ length: stored }, () => {
    const unit = 1 << stream.parameter(0, 7);
    const entries = Float64Array.from(stream.parameters(size, -(1 << 22), 1 << 22), (entry) => entry * unit);
    const weights = known.column(stream, name, ["grain", "life", "level", "unrest"], []), means = known.means[name];
    for (let row = 0; row < count; row++) {
      misfits[row] = (misfits[row] + Math.abs(weights[row] - means[row])) >> 1;
      unrest[row] = log2(misfits[row] + (exp2(grain[row]) >> 1) + 1);
      sizes[row] += Math.abs(weights[row]);
    }
    return { entries, weights: new Int16Array(weights) };
  });

  const sums = new Float64Array(size), { briefness } = values;
  for (let row = 0; row < count; row++) {
    for (const { entries, weights } of components) {
      const weight = weights[row];
      if (weight) for (let i = 0; i < size; i++) sums[i] += weight * entries[i];
    }
    for (let k = 0, i = 0; k < terms; k++) {
      const stretch = fourier && k ? 0 : Math.min((k + 1) * (briefness[row] >> 10), 60);
      for (const scale = powerOfTwo(exponents[k] + stretch + gears[row]), end = i + parts; i < end; sums[i++] = 0) {
        motion[width * known.mortonRows[row] + offset + i] = sums[i] * scale;
      }
    }
  }
  return integers(count, (row) => log2(64 + sizes[row]) + 1024 * gears[row]);
}

function readMotion(stream, known, { kind, terms, turns }, briefest, slabTimeOf, { motion, rotations }) {
  const { count, values } = known, width = motion.length / count, turning = 2 + 3 * terms, fourier = kind === "fourier";
  const lifetime = known.column(stream, "lifetime", BODY, ["weight"]);
  known.derive("life", (row) => Math.min(lifetime[row], 0));
  known.derive("briefness", (row) => 1024 * clamp(Math.imul(values.life[row], -1477) >> 20, 1, briefest));
  values.level = new Int32Array(count);
  known.levels.forEach(({ first }, level) => values.level.fill(1024 * level, first));
  values.speed = readTrack(stream, known, "travel", terms, 3, fourier, motion, 2);
  if (turns) readTrack(stream, known, "turning", turns, 4, fourier, motion, turning);
  const time = known.column(stream, "time", [...BODY, "life", "briefness", "speed"], []);
  for (let coded = 0; coded < count; coded++) {
    const row = known.mortonRows[coded];
    motion[width * row] = slabTimeOf(row) / (1 << 20) + time[coded] * powerOfTwo(-10 - (values.briefness[coded] >> 10));
    motion[width * row + 1] = Math.min(lifetime[coded] / 1024, 8);
    const w = rotations[4 * row], x = rotations[4 * row + 1], y = rotations[4 * row + 2], z = rotations[4 * row + 3];
    for (let at = width * row + turning; at < width * (row + 1); at += 4) {
      const s = motion[at], a = motion[at + 1], b = motion[at + 2], c = motion[at + 3];
      motion[at] = f32(s * w) - f32(f32(f32(a * x) + f32(b * y)) + f32(c * z));
      motion[at + 1] = f32(f32(s * x) + f32(w * a)) + crossed(b, z, c, y);
      motion[at + 2] = f32(f32(s * y) + f32(w * b)) + crossed(c, x, a, z);
      motion[at + 3] = f32(f32(s * z) + f32(w * c)) + crossed(a, y, b, x);
    }
  }
}
