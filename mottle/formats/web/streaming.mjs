// Shows the Streamed SOG beside the page: its last level at once, and then what the view needs, within a budget.

import { fetched, loadChunk, rowsOf } from "./chunks.mjs";
import { chooseLevels } from "./detail.mjs";
import { Renderer } from "./renderer.mjs";

const BUDGET = matchMedia("(pointer: coarse)").matches ? 500_000 : 1_500_000; // Gaussians, unless ?budget= says
const PAGE_ROWS = 256; // the renderer's tables are handed out in pages
const KEPT_BUDGETS = 4; // of Gaussians, in the chunks that stay loaded
const CHUNKS_AHEAD = 3;
const RETRY_MILLISECONDS = 3000;

const leavesOf = (node) => node.children?.flatMap(leavesOf) ?? [node];

/** Resolves once the last level can be drawn. `changed` is called with a line of status whenever there is more. */
export async function openScene(gl, settings, changed) {
  if (location.protocol === "file:") {
    throw new Error("It streams from a web server. Upload its folder, or run `python -m http.server --bind 127.0.0.1` there.");
  }
  const stream = new Stream(gl, await (await fetched("lod-meta.json")).json(), changed);
  await stream.begin(settings.background);
  return stream;
}

class Stream {
  constructor(gl, index, changed) {
    Object.assign(this, { gl, index, changed, leaves: leavesOf(index.tree), last: index.lodLevels - 1, shown: 0 });
    const asked = Number(new URLSearchParams(location.search).get("budget"));
    this.budget = Math.min(Math.max(asked > 0 ? asked : BUDGET, index.counts[this.last]), index.counts[0]);
    this.chunks = new Map(); // promises, by their number; the last to be used comes last
    this.sizes = index.filenames.map(() => 0);
    for (const leaf of this.leaves) for (const { file, count } of Object.values(leaf.lods)) this.sizes[file] += count;
  }

  async begin(background) {
    const { gl, index, leaves, last } = this;
    const [sky, ...chunks] = await Promise.all([
      index.environment && loadChunk(gl, index.environment),
      ...leaves.map((leaf) => this.chunk(leaf.lods[last].file)),
    ]);
    const pages = Math.ceil((this.budget + (sky?.meta.count ?? 0)) / PAGE_ROWS) + leaves.length + 1, count = pages * PAGE_ROWS;
    const head = { sh_degree: chunks[0].degree, gaussians: count, ...index.asset?.mottle };
    this.means = new Float32Array(3 * count).fill(NaN); // the sorter passes over a row that has no depth
    this.free = Array.from({ length: pages }, (_, page) => pages - 1 - page);
    this.renderer = new Renderer(gl, { head, count, means: this.means }, background);
    if (sky) this.place(sky, 0, sky.meta.count);
    leaves.forEach((leaf, at) => this.show(leaf, last, chunks[at]));
  }

  draw(camera, time) {
    this.renderer.draw(camera, time);
    const view = [camera, this.gl.drawingBufferWidth, this.gl.drawingBufferHeight];
    if (JSON.stringify(view) === JSON.stringify(this.view)) return;
    this.view = view;
    if (!this.refining) this.refine();
  }

  close() {
    this.closed = true;
  }

  /** Detail that is no longer needed stays until its room is. A chunk that fails is tried again after all others. */
  async refine() {
    const density = ({ leaf, pixels }) => leaf.lods[leaf.level].count / (pixels + 1e-9);
    const fileOf = ({ leaf, level }) => leaf.lods[level].file, failed = new Map();
    const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
    this.refining = true;
    for (let status = ""; !this.closed; await pause(0)) {
      const choices = chooseLevels(this.leaves, this.last, this.budget, ...this.view).sort((a, b) => density(a) - density(b));
      if (choices.every(({ leaf, level }) => level >= leaf.level)) {
        if (status) this.changed("");
        break;
      }
      const open = choices.filter((each) => !failed.has(fileOf(each))), finer = open.filter(({ leaf, level }) => level < leaf.level);
      const next = finer[0] && (this.fits(finer[0]) ? finer[0] : open.findLast(({ leaf, level }) => level > leaf.level));
      if (!next) {
        this.changed((status = `Some detail is missing. ${[...failed.values()][0]}`));
        await pause(RETRY_MILLISECONDS);
        failed.clear();
        continue;
      }
      this.changed((status ||= "Loading detail…"));
      for (const file of [...new Set(finer.map(fileOf))].slice(0, CHUNKS_AHEAD)) this.chunk(file);
      const chunk = await this.chunk(fileOf(next)).catch((error) => void failed.set(fileOf(next), error.message));
      if (chunk && !this.closed) this.show(next.leaf, next.level, chunk);
    }
    this.refining = false;
  }

  fits({ leaf, level }) {
    return this.shown + leaf.lods[level].count - leaf.lods[leaf.level].count <= this.budget;
  }

  chunk(file) {
    const { chunks, sizes } = this;
    let loading = chunks.get(file);
    if (!loading) {
      loading = loadChunk(this.gl, this.index.filenames[file]);
      loading.catch(() => chunks.delete(file));
    }
    chunks.delete(file);
    chunks.set(file, loading);
    let held = [...chunks.keys()].reduce((sum, each) => sum + sizes[each], 0);
    for (const old of chunks.keys()) {
      if (held <= KEPT_BUDGETS * this.budget || chunks.size <= 2 * CHUNKS_AHEAD) break;
      chunks.delete(old);
      held -= sizes[old];
    }
    return loading;
  }

  show(leaf, level, chunk) {
    const { offset, count } = leaf.lods[level];
    for (const page of leaf.pages?.reverse() ?? []) {
      this.means.fill(NaN, 3 * PAGE_ROWS * page, 3 * PAGE_ROWS * (page + 1));
      this.free.push(page);
    }
    this.shown += count - (leaf.lods[leaf.level]?.count ?? 0);
    Object.assign(leaf, { level, pages: this.place(chunk, offset, count) });
    this.gl.canvas.dataset.gaussians = this.shown;
  }

  /** Returns the pages that it took. Those that follow each other are filled at once. */
  place(chunk, offset, count) {
    const pages = this.free.splice(-Math.ceil(count / PAGE_ROWS)).sort((a, b) => a - b);
    for (let first = 0, end = 1; first < pages.length; first = end++) {
      while (pages[end] === pages[end - 1] + 1) end++;
      const rows = rowsOf(chunk, offset + PAGE_ROWS * first, Math.min(PAGE_ROWS * end, count) - PAGE_ROWS * first);
      this.means.set(rows.means, 3 * PAGE_ROWS * pages[first]);
      this.renderer.put(PAGE_ROWS * pages[first], rows);
    }
    return pages;
  }
}
