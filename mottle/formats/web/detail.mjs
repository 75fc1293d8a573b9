// Chooses a level of detail for each leaf. viewer/streaming.py does the same.

const ENOUGH_PER_PIXEL = 4; // Gaussians; a leaf with more is not refined
const OUT_OF_VIEW = 0.02; // what a pixel counts for there

/** Roughly the pixels that a leaf's box covers. */
function coverage({ min, max }, { position, right, down, forward, focal }, width, height) {
  const sides = max.map((high, axis) => high - min[axis]).sort((a, b) => b - a), radius = Math.hypot(...sides) / 2;
  const gap = Math.hypot(...position.map((at, axis) => Math.max(min[axis] - at, at - max[axis], 0)));
  const pixels = (focal * focal * sides[0] * Math.max(sides[1], sides[0] / 8)) / Math.max(gap + radius / 8, 1e-30) ** 2;
  const along = (axes) => axes.reduce((sum, each, axis) => sum + each * ((min[axis] + max[axis]) / 2 - position[axis]), 0);
  const within = (offset, half) => (Math.abs(offset) * focal - along(forward) * half) / Math.hypot(focal, half) < radius;
  const inView = within(along(right), width / 2) && within(along(down), height / 2);
  return Math.min(pixels * (inView ? 1 : OUT_OF_VIEW), (width * height) / 4); // a box around the camera is mostly empty
}

/** For each leaf, its `level` and its `pixels`. Those with the fewest Gaussians for a pixel are refined first. */
export function chooseLevels(leaves, last, budget, camera, width, height) {
  const choices = leaves.map((leaf) => ({ leaf, level: last, pixels: coverage(leaf.core ?? leaf.bound, camera, width, height) }));
  const steps = [];
  for (const choice of choices) {
    for (let level = last; level > 0; level--) {
      steps.push({ choice, level, density: choice.leaf.lods[level].count / (choice.pixels + 1e-9) });
    }
    budget -= choice.leaf.lods[last].count;
  }
  for (const { choice, level, density } of steps.sort((a, b) => a.density - b.density)) {
    const more = choice.leaf.lods[level - 1].count - choice.leaf.lods[level].count;
    if (choice.level !== level || density > ENOUGH_PER_PIXEL || more > budget) continue;
    choice.level--;
    budget -= more;
  }
  return choices;
}
