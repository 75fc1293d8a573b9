// Orders the Gaussians from far to near.

const LIFETIMES_SHOWN = 3.33; // farther from its time, even an opaque Gaussian is fainter than 1/255

export class Sorter {
  constructor({ head, count, means, motion }) {
    this.means = means;
    this.still = head.gaussians;
    this.basis = head.basis;
    this.motion = motion?.subarray((motion.length / count) * this.still);
    this.reaches = new Float32Array(count - this.still).map(
      (_, i, all) => LIFETIMES_SHOWN * Math.exp(this.motion[(this.motion.length / all.length) * i + 1]),
    );
    this.depths = new Float32Array(count);
    this.rows = new Uint32Array(count);
    this.spare = new Uint32Array(count);
    this.starts = new Uint32Array(2 << 16);
  }

  /** The rows that lie beyond the camera's near plane and show at this time. */
  order({ position, forward: [x, y, z], near }, time) {
    const { means, depths, rows } = this, own = x * position[0] + y * position[1] + z * position[2];
    for (let row = 0; row < depths.length; row++) {
      depths[row] = x * means[3 * row] + y * means[3 * row + 1] + z * means[3 * row + 2] - own;
    }
    if (this.reaches.length) this.addTravel(x, y, z, time);
    let count = 0;
    for (let row = 0; row < depths.length; row++) if (depths[row] > near) rows[count++] = row;
    return this.sorted(count);
  }

  /** A row that has faded gets no depth. */
  addTravel(x, y, z, time) {
    const { motion, reaches, depths, still, basis: { kind, terms } } = this, width = motion.length / reaches.length;
    const waves = kind === "fourier" ? Float64Array.from({ length: terms }, (_, k) => Math.sin(Math.PI * (k + 1) * time)) : null;
    for (let i = 0; i < reaches.length; i++) {
      const away = time - motion[width * i];
      if (Math.abs(away) > reaches[i]) {
        depths[still + i] = 0;
        continue;
      }
      let travel = 0;
      for (let k = 0, at = width * i + 2, term = away; k < terms; k++, at += 3) {
        travel += term * (x * motion[at] + y * motion[at + 1] + z * motion[at + 2]);
        term = waves ? waves[k] : term * away;
      }
      depths[still + i] += travel;
    }
  }

  /** A radix sort of the depths' own bits. It is exact, so a distant sky costs the subject no precision. */
  sorted(count) {
    const { rows, spare, starts } = this, keys = new Int32Array(this.depths.buffer), HIGH = 1 << 16;
    starts.fill(0);
    for (let i = 0; i < count; i++) {
      const key = keys[rows[i]];
      starts[key & 0xffff]++;
      starts[HIGH + (key >> 16)]++;
    }
    for (let digit = HIGH - 2; digit >= 0; digit--) { // now where each digit's run ends, with the largest first
      starts[digit] += starts[digit + 1];
      starts[HIGH + digit] += starts[HIGH + digit + 1];
    }
    for (let i = 0; i < count; i++) spare[--starts[keys[rows[i]] & 0xffff]] = rows[i];
    for (let i = count - 1; i >= 0; i--) rows[--starts[HIGH + (keys[spare[i]] >> 16)]] = spare[i];
    return rows.subarray(0, count);
  }
}
