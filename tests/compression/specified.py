"""A slow decoder that follows docs/internals/mottle-format.md, Gaussian by Gaussian. It shares no code with Mottle."""

import json
import struct
import zlib
from bisect import bisect_right
from itertools import accumulate

import numpy as np

BODY = ["weight", "long", "middle", "short"]
SHOWING = [*BODY, "opacity", "plainness"]
MIXES = np.array([[2365, 2365, 2365], [2896, 0, -2896], [-1672, 3344, -1672]])


def signed(value):
    return -(value + 1) // 2 if value % 2 else value // 2


def clamp(value, low=-32767, high=32767):
    return min(max(value, low), high)


def log2(value):
    exponent = value.bit_length() - 1
    return 1024 * exponent + (value << 10 >> exponent) - 1024


def exp2(log):
    return (1024 + log % 1024) << (log // 1024) >> 10


def bits(value):
    return min(value.bit_length(), 7)


def group_means(values):
    filled = values + values[-1:] * (-len(values) % 32)
    return [sum(filled[first : first + 32]) // 32 for first in range(0, len(filled), 32)]


class Stream:
    def __init__(self, data):
        (length,) = struct.unpack_from("<I", data)
        block = zlib.decompress(data[4 : 4 + length])
        count = len(block) // 4
        self.values = [signed(int.from_bytes(block[index::count], "little")) for index in range(count)]
        self.words = [word for (word,) in struct.iter_unpack("<I", data[4 + length :])]
        self.state, self.tables = 0, {}
        self.refill()

    def refill(self):
        while self.state < 2**32 and self.words:
            self.state = self.state << 32 | self.words.pop()

    def parameters(self, count):
        taken, self.values = self.values[:count], self.values[count:]
        return taken

    def token(self, starts):
        quantile = self.state % 2**24
        token = bisect_right(starts, quantile) - 1
        self.state = (self.state >> 24) * (starts[token + 1] - starts[token]) + quantile - starts[token]
        self.refill()
        return token

    def table(self):
        roots = self.parameters(*self.parameters(1))
        if len(roots) < 2:
            return [0, 2**24]
        sizes = [1 + root**2 * (2**24 - len(roots)) // sum(each**2 for each in roots) for root in roots]
        sizes[roots.index(max(roots))] += 2**24 - sum(sizes)
        return [0, *accumulate(sizes)]

    def batch(self, name, contexts):
        if name not in self.tables:
            self.tables[name] = [self.table() for _ in range(*self.parameters(1))]
        order = sorted(range(len(contexts)), key=contexts.__getitem__)
        symbols = {index: self.token(self.tables[name][contexts[index]]) for index in order}
        for index, token in symbols.items():
            if token >= 128:
                raw = 5 + (token - 128) // 4
                symbols[index] = (4 + token % 4) << raw | self.token(range(0, 2**24 + 1, 2 ** (24 - raw)))
        return [symbols[index] for index in range(len(contexts))]

    def model(self, rows_of_features):
        bias, *weights = self.parameters(1 + len(rows_of_features[0]))
        return [256 * bias + sum(map(int.__mul__, weights, features)) >> 8 for features in rows_of_features]


def read_octree(stream, slabs):
    """For each Gaussian in Morton order, its slab and then the path of octants to its cell."""
    children, nodes, leaves = {}, [(slab,) for slab in range(slabs)], []

    def count_above(node, generations):
        return len(children[node[:-generations]]) if len(node) > generations else 0

    def beside(node):
        return sum(1 << axis for axis in range(3) if node[1:] and node[-1] ^ 1 << axis in children[node[:-1]])

    while nodes and len(nodes[0]) <= 40:
        counts = stream.batch(
            "octree children", [count_above(node, 1) + 9 * count_above(node, 2) for node in nodes]
        )
        ranks = stream.batch(
            "octree masks", [8 * c + beside(node) for node, c in zip(nodes, counts, strict=True)]
        )
        for node, count, rank in zip(nodes, counts, ranks, strict=True):
            mask = [each for each in range(256) if each.bit_count() == count][rank]
            children[node] = sorted(
                bit ^ (node[-1] if node[1:] else 0) for bit in range(8) if mask >> bit & 1
            )
        leaves += [node for node in nodes if not children[node]]
        nodes = [(*node, octant) for node in nodes for octant in children[node]]
    if nodes:
        for node, more in zip(nodes, stream.batch("octree crowds", [0] * len(nodes)), strict=True):
            leaves += [node] * (1 + more)
    return sorted(leaves)


class Scene:
    def __init__(self, leaves):
        self.slabs, paths = [leaf[0] for leaf in leaves], [leaf[1:] for leaf in leaves]
        self.rows = range(len(paths))
        self.centers = [
            [
                sum((octant >> axis & 1) << 40 - depth for depth, octant in enumerate(path))
                + (1 << 40 - len(path))
                for axis in range(3)
            ]
            for path in paths
        ]
        self.places = [
            [x + (slab << 41), y, z] for (x, y, z), slab in zip(self.centers, self.slabs, strict=True)
        ]
        self.values = {"depth": [1024 * len(path) for path in paths]}
        self.levels = [
            (0, self.rows[::32]),
            *((stride, self.rows[stride :: 2 * stride]) for stride in (16, 8, 4, 2, 1)),
        ]

    def mean(self, values, row, stride):
        last = self.rows[:: 2 * stride][-1]
        others = [clamp(row + stride * away, 0, last) for away in (-5, -3, -1, 1, 3, 5)]
        distances = [
            1 + sum(abs(a - b) for a, b in zip(self.places[row], self.places[other], strict=True))
            for other in others
        ]
        running = [0, *accumulate((16 * min(distances) // distance) ** 2 for distance in distances)]
        edges = [256 * each // running[-1] for each in running]
        return (
            sum((edges[index + 1] - edges[index]) * values[other] for index, other in enumerate(others)) >> 8
        )

    def given(self, names, row):
        return [self.values[name][row] for name in ("depth", *names)]

    def log_steps(self, stream, given):
        return [
            clamp(value, 0, 15360) for value in stream.model([self.given(given, row) for row in self.rows])
        ]

    def column(self, stream, name, given, follows=None):
        """`follows` is None for a column that is not smooth."""
        log_steps, values, misses = self.log_steps(stream, given), [0] * len(self.rows), [0] * len(self.rows)
        self.values[name] = values
        everything = [(0, [row for _, rows in self.levels for row in rows])]
        for stride, rows in everything if follows is None else filter(lambda level: level[1], self.levels):
            near = [name, *follows] if stride else []
            predictions = stream.model(
                [
                    self.given(given, row) + [self.mean(self.values[each], row, stride) for each in near]
                    for row in rows
                ]
            )
            sizes = stream.model(
                [
                    [
                        *self.given(given, row),
                        log_steps[row],
                        *(log2(self.mean(misses, row, stride) + 1) for _ in near[:1]),
                    ]
                    for row in rows
                ]
            )
            counts = stream.batch(name, [clamp(size + 4096 >> 9, 0, 23) for size in sizes])
            for row, prediction, count in zip(rows, map(clamp, predictions), counts, strict=True):
                values[row] = clamp(prediction + signed(count) * exp2(log_steps[row]))
                misses[row] = abs(values[row] - prediction) + (exp2(log_steps[row]) >> 2)

    def hint(self, stream, name):
        sums = list(accumulate(map(signed, stream.batch(name, [0] * len(self.rows[::32])))))
        self.values[name] = [512 * clamp(sums[row // 32], -63, 63) for row in self.rows]

    def array(self, *names):
        return np.array([self.values[name] for name in names])


def read_rows(stream, name, width, contexts):
    entries, lengths = stream.parameters(width), stream.batch(f"{name} lengths", contexts)
    rows, order = [[0] * width for _ in lengths], sorted(range(len(lengths)), key=lambda row: -lengths[row])
    for place in range(max(lengths)):
        longer = [row for row in order if lengths[row] > place]
        contexts = [
            3 * bits(sum(map(abs, rows[row]))) + min((lengths[row] - place + 6) // 8, 2) for row in longer
        ]
        for row, symbol in zip(longer, stream.batch(f"{name} {place // 6}", contexts), strict=True):
            rows[row][entries[place]] = clamp(signed(symbol))
    return rows


def read_harmonics(stream, scene, coefficients):
    scene.hint(stream, "sweep")
    log_steps = scene.log_steps(stream, [*SHOWING, "sweep"])
    (shift,), usual, width = stream.parameters(1), group_means(log_steps), 3 * (coefficients - 1)
    basis = np.reshape(stream.parameters((coefficients - 1) * coefficients), (-1, coefficients))
    anchors = read_rows(stream, "sh anchors", width, [0] * len(usual))
    activity = stream.batch("sh activity", [bits(sum(map(abs, row))) for row in anchors])
    contexts = [
        6 * activity[row // 32] + 3 + clamp(log_steps[row] - usual[row // 32] >> 9, -3, 2)
        for row in scene.rows
    ]

    def expand(rows, logs):
        sums = np.einsum("njc,jk,cr->nkr", np.reshape(rows, (len(rows), -1, 3)), basis, MIXES)
        return np.float32(sums) * np.float32([exp2(log) / 2**32 for log in logs])[:, None, None]

    shared = expand(anchors, [clamp(each + shift, 0, 15360) for each in usual])
    return expand(read_rows(stream, "sh", width, contexts), log_steps) + shared[np.array(scene.rows) // 32]


def read_track(stream, scene, name, shape, fourier):
    """[N, K, C] coefficients, and each row's speed."""
    (count,), exponents, values = stream.parameters(1), stream.parameters(shape[0]), scene.values
    scene.column(stream, "gear", ["life"])
    gears = np.array([clamp(gear + 512 >> 10, 0, 31) for gear in values["gear"]])
    values["grain"] = scene.log_steps(stream, [*BODY, "life", "briefness", "gear"])
    values["unrest"], misfits = [0] * len(gears), [0] * len(gears)
    sums, sizes = np.zeros((len(gears), *shape), int), np.zeros_like(gears)
    for _ in range(count):
        (shift,), entries = stream.parameters(1), stream.parameters(shape[0] * shape[1])
        scene.column(stream, name, ["grain", "life", "level", "unrest"], [])
        for stride, rows in scene.levels:
            for row in rows:
                around = scene.mean(values[name], row, stride) if stride else 0
                misfits[row] = misfits[row] + abs(values[name][row] - around) >> 1
                values["unrest"][row] = log2(misfits[row] + (exp2(values["grain"][row]) >> 1) + 1)
        sums += np.multiply.outer(values[name], np.reshape(entries, shape) << shift)
        sizes += np.abs(values[name])
    powers = [int(order == 1) if fourier else order for order in range(1, shape[0] + 1)]
    stretches = np.minimum(np.outer(np.array(values["briefness"]) // 1024, powers), 60)
    speeds = [
        log2(size + 64) + 1024 * gear for size, gear in zip(sizes.tolist(), gears.tolist(), strict=True)
    ]
    return np.float32(np.ldexp(sums, (stretches + exponents + gears[:, None])[..., None])), speeds


def read_motion(stream, scene, basis, briefest, slab_times, quaternions):
    values, fourier = scene.values, basis["kind"] == "fourier"
    scene.column(stream, "lifetime", BODY, ["weight"])
    values["life"] = [min(value, 0) for value in values["lifetime"]]
    values["briefness"] = [1024 * clamp(-life * 1477 >> 20, 1, briefest) for life in values["life"]]
    levels = {row: 1024 * level for level, (_, rows) in enumerate(scene.levels) for row in rows}
    values["level"] = [levels[row] for row in scene.rows]
    travel, values["speed"] = read_track(stream, scene, "travel", (basis["terms"], 3), fourier)
    parts = [travel]
    if basis["turns"]:
        turning, _ = read_track(stream, scene, "turning", (basis["turns"], 4), fourier)
        s, u, w, v = turning[..., :1], turning[..., 1:], quaternions[:, None, :1], quaternions[:, None, 1:]
        x, y, z = np.split(u * v, 3, axis=2)
        parts.append(np.concatenate([s * w - (x + y + z), s * v + w * u + np.cross(u, v)], axis=2))
    scene.column(stream, "time", [*BODY, "life", "briefness", "speed"], [])
    time, briefness, lifetime = scene.array("time", "briefness", "lifetime")
    times = np.array(slab_times)[scene.slabs] / 2**20 + time / 2.0 ** (10 + briefness // 1024)
    parts = [times, np.minimum(lifetime / 1024, 8), *parts]
    return np.concatenate([np.float32(part).reshape(len(times), -1) for part in parts], axis=1)


def decode(data):
    """The columns of a file with one or more Gaussians, as float32 arrays by name."""
    sections, at = {}, 20
    while at < len(data) - 4:
        name, length = struct.unpack_from("<4sQ", data, at)
        sections[name], at = data[at + 12 : at + 12 + length], at + 12 + length
    head, parts = json.loads(sections[b"HEAD"]), []
    if head["gaussians"]:
        parts.append(read_part(Stream(sections[b"GEOM"]), Stream(sections[b"LOOK"]), head, None))
        if basis := head.get("basis"):
            still = [0.5, 16] + [0] * (3 * basis["terms"] + 4 * basis["turns"])
            parts[0]["motion"] = np.float32([still] * head["gaussians"])
    if "moving" in head and head["moving"]["gaussians"]:
        streams = Stream(sections[b"MOVE"]), Stream(sections[b"SHOW"])
        parts.append(read_part(*streams, head | head["moving"], head["basis"]))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def read_part(shapes, looks, head, basis):
    briefest, slabs = shapes.parameters(2) if basis else (None, 1)
    slab_times = shapes.parameters(slabs if basis else 0)
    scene = Scene(read_octree(shapes, slabs))
    for index, name in enumerate(BODY):
        scene.column(shapes, name, BODY[:index], BODY[:index])
    gaps = abs(np.diff(scene.array(*BODY[1:]), axis=0)).T.tolist()
    scene.values["needle"] = [1024 * (a > b) for a, b in gaps]
    scene.values["wide gap"] = [log2(max(pair) + 128) for pair in gaps]
    scene.values["narrow gap"] = [log2(min(pair) + 128) for pair in gaps]
    for name in ("swing x", "swing y", "twist"):
        scene.column(shapes, name, [*BODY, "needle", "wide gap", "narrow gap"])
    for name in BODY[1:]:
        scene.column(shapes, f"{name} offset", BODY)
    scene.column(looks, "opacity", BODY, BODY)
    scene.hint(looks, "plainness")
    coefficients = (head["sh_degree"] + 1) ** 2
    sh = (
        read_harmonics(looks, scene, coefficients)
        if coefficients > 1
        else np.zeros((len(scene.rows), 1, 3), np.float32)
    )
    scene.column(looks, "luma", SHOWING, ["weight", "opacity"])
    scene.column(looks, "orange", [*SHOWING, "luma"], ["luma"])
    scene.column(looks, "green", [*SHOWING, "luma", "orange"], ["luma", "orange"])
    columns = floats(scene, head) | {"sh": sh}
    if basis:
        columns["motion"] = read_motion(shapes, scene, basis, briefest, slab_times, columns["rotations"])
    assert not any(stream.state or stream.words or stream.values for stream in (shapes, looks))
    sh[:, 0] += np.float32(scene.array("luma", "orange", "green").T @ MIXES / 2**22)
    return columns


def floats(scene, head):
    def by_axis(suffix):
        values = np.float32(scene.array(*(name + suffix for name in BODY[1:])))
        return np.where(scene.array("needle") > 0, values[[1, 2, 0]], values).T

    a, b, t = np.float32(scene.array("swing x", "swing y", "twist")) / 4096
    n, w = (1 + (a * a + b * b)) * (1 + t * t), 1 - (a * a + b * b)
    c, s = (1 - t * t) / n, 2 * t / n
    quaternions = np.stack([w * c, 2 * a * c + 2 * b * s, 2 * b * c - 2 * a * s, w * s], axis=1)
    v, xyz = by_axis(" offset") / 16384, quaternions[:, 1:]
    m = 2 * np.cross(xyz, v)
    turned = v + quaternions[:, :1] * m + np.cross(xyz, m)
    sides = head["side"] / 2.0 ** (scene.array("depth").T // 1024)
    means = np.array(scene.centers) * (head["side"] / 2**41) + head["corner"] + turned * sides
    u = np.float32(np.minimum(scene.values["opacity"], -64)) / 1024
    return {
        "means": np.float32(means),
        "log_scales": by_axis("") / 1024,
        "rotations": quaternions,
        "opacity_logits": u - 1 / u,
    }
