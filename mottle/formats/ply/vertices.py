"""What the vertices of a PLY file mean: Gaussians in the original 3DGS layout and its variants, or plain points."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from mottle.errors import InputError
from mottle.formats.ply.anchors import COMMENT as ANCHORS_COMMENT
from mottle.formats.ply.anchors import (
    PLAIN,
    anchor_tables,
    anchored_gaussians,
    holds_anchors,
    with_harmonics_decoded,
)
from mottle.formats.ply.attributes import PREFIX, attribute_blocks, attribute_comments, with_attributes
from mottle.formats.ply.comments import comments_for, with_comments
from mottle.formats.ply.tables import (
    POSITION,
    PlyFile,
    as_table,
    numbered,
    origin_comments,
    read_tables,
    vertex_blocks,
    write_tables,
)
from mottle.formats.scene_file import SceneFile
from mottle.scene.anchors import Anchors
from mottle.scene.decoder import Decoder
from mottle.scene.gaussians import FAR_FROM_ZERO, Gaussians, Origin, concatenate
from mottle.scene.harmonics import C0, MAX_DEGREE, coefficient_count, sh_from_colors
from mottle.scene.motion import Basis, Clip
from mottle.scene.reflectance import Reflectance

FLAT_LOG_SCALE = -20.0  # stands for a thickness of zero
OPAQUE_LOGIT = 20.0  # its sigmoid is 1 in float32

_CACHED_ROWS = 2048  # few enough to stay in the CPU's cache while their channels are interleaved
_ROWS_PER_JOB, _MOST_THREADS = 16 * _CACHED_ROWS, 8
_NORMAL = ["nx", "ny", "nz"]
_FILTER = "filter_3D"
_COLOR = ["red", "green", "blue"]
_MOTION_COMMENT = "Mottle motion 1:"  # the number is the version of what follows, and of the properties
_DECODER_COMMENT = "Mottle decoder 1:"  # likewise, and of the network; then come its time and placing
_REFLECTANCE_COMMENT = "Mottle reflectance 1:"  # likewise, of `Reflectance.packed`


def write(path: Path, scene: SceneFile) -> list[str]:
    write_ply(path, scene.gaussians, comments=comments_for(scene))
    return []


def read(ply: PlyFile) -> SceneFile:
    notes: list[str] = []
    return with_comments(SceneFile(gaussians_from_ply(ply, notes), "PLY", notes), ply)


def write_ply(
    path: Path, gaussians: Gaussians, *, comments: Sequence[str] | None = None, anchors: Anchors | None = None
) -> None:
    """Write a scene as the original 3DGS code does. Any motion, attributes and decoder follow that.

    With `anchors`, those are written in place of the rows that they decode to.
    """
    scene = gaussians.map(torch.Tensor.detach)
    comments = comments_for(SceneFile(scene)) if comments is None else comments
    anchored, scene = scene[: anchors.rows if anchors else 0], scene[anchors.rows if anchors else 0 :]
    rest = scene.sh[:, 1:].mT.flatten(1)
    blocks = [
        (POSITION, scene.means),
        (_NORMAL, torch.zeros_like(scene.means)),
        (numbered("f_dc", 3), scene.sh[:, 0]),
        (numbered("f_rest", rest.shape[1]), rest),
        (["opacity"], scene.opacity_logits[:, None]),
        (numbered("scale", 3), scene.log_scales),
        (numbered("rot", 4), scene.rotations),
    ]
    if scene.motion is not None:
        basis, clip = scene.basis, scene.clip
        blocks.append((_motion_names(basis), scene.motion))
        described = f"{basis.kind} {basis.terms} {basis.turns} {clip.frames} {float(clip.seconds)!r}"
        comments = [f"{_MOTION_COMMENT} {described}", *comments]
    blocks += attribute_blocks(scene.attributes)
    comments = [*attribute_comments(scene.attributes), *comments]
    further = {}
    if (decoder := scene.decoder) is not None:
        further["decoder"] = as_table(decoder.weights.detach().float().cpu().numpy(), ["weight"])
        described = " ".join(f"{value:.9g}" for value in (decoder.time, *decoder.placing.flatten().tolist()))
        comments = [f"{_DECODER_COMMENT} {described}", *comments]
    if scene.reflectance is not None:
        further["reflectance"] = as_table(scene.reflectance.packed()[:, None].numpy(), ["value"])
        comments = [f"{_REFLECTANCE_COMMENT} lobes and networks", *comments]
    if anchors is not None:
        further |= {**anchor_tables(anchors), PLAIN: _table_of(blocks)}
        blocks = [(POSITION, anchored.means), *attribute_blocks(anchored.attributes)]
        comments = [f"{ANCHORS_COMMENT} they decode into Gaussians at the vertices", *comments]
    write_tables(path, {"vertex": _table_of(blocks), **further}, [*origin_comments(scene.origin), *comments])


def _table_of(blocks: list[tuple[list[str], torch.Tensor]]) -> np.ndarray:
    names, count = [name for its_names, _ in blocks for name in its_names], len(blocks[0][1])
    values = np.empty((count, len(names)), np.float32)  # in huge pages, which torch's memory is not
    for first in range(0, count, _ROWS_PER_JOB):
        rows = slice(first, first + _ROWS_PER_JOB)
        torch.from_numpy(values[rows]).copy_(torch.cat([block[rows] for _, block in blocks], dim=1))
    return as_table(values, names)


def read_ply(path: Path) -> Gaussians:
    """The scene in an uncompressed PLY file, as float32 on the CPU."""
    return read(read_tables(path)).gaussians


def holds_points(ply: PlyFile) -> bool:
    """Whether it is a cloud or a mesh, with nothing of a Gaussian."""
    names = set(ply.properties("vertex"))
    return "x" in names and not names & {"scale_0", "rot_0", "f_dc_0"} and not holds_anchors(ply)


def gaussians_from_ply(ply: PlyFile, notes: list[str]) -> Gaussians:
    """The scene in `ply`. What had to be assumed or changed is appended to `notes`."""
    if holds_anchors(ply):
        anchored = with_attributes(anchored_gaussians(ply), ply, notes)
        plain = gaussians_from_ply(replace(ply, tables={"vertex": ply.tables[PLAIN]}), notes)
        return concatenate([anchored, plain]) if len(plain) else anchored
    if holds_points(ply):
        raise InputError(
            f"{ply.path} is a plain point cloud or mesh of {len(ply.tables['vertex']):,} points, not a "
            "Gaussian scene: it has no scales or rotations. Make a scene from photos with `mottle train`."
        )
    means, origin = _read_positions(ply)
    log_scales, logits = _read_log_scales(ply, notes), _read_logits(ply, notes)
    # These infinities are what a logarithm or a logit makes of 0 and 1, so they have a meaning.
    if saturated := int((logits.isinf() | log_scales.isneginf().any(dim=1)).sum()):
        notes.append(f"Gave finite values to {saturated:,} Gaussians that are fully opaque, clear or flat.")
        logits = logits.nan_to_num(math.nan, OPAQUE_LOGIT, -OPAQUE_LOGIT)
        log_scales = log_scales.nan_to_num(math.nan, math.inf, FLAT_LOG_SCALE)
    rotations = _tensor(ply.columns("vertex", numbered("rot", 4)))
    gaussians = Gaussians(means, log_scales, rotations, logits, _read_sh(ply, notes), origin)
    gaussians = _with_motion(_with_3d_filter(gaussians, ply, notes), ply)
    _note_unused_properties(gaussians, ply, notes)
    gaussians = with_attributes(
        _with_reflectance(_with_decoder(gaussians, ply, notes), ply, notes), ply, notes
    )
    return with_harmonics_decoded(gaussians, ply, notes)


def _with_3d_filter(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> Gaussians:
    """Mip-Splatting stores each Gaussian before its 3D smoothing filter, and draws it with the 2D one as well."""
    if _FILTER not in ply.properties("vertex"):
        return gaussians
    notes.append(f"Folded Mip-Splatting's {_FILTER} into the scales and opacities. It is drawn antialiased.")
    log_widths = _tensor(ply.columns("vertex", [_FILTER])).double().abs().log()
    log_scales, logits = gaussians.log_scales.double(), gaussians.opacity_logits.double()
    widened = torch.logaddexp(2 * log_scales, 2 * log_widths) / 2
    log_opacities = logsigmoid(logits) + (log_scales - widened).sum(dim=1)  # its mass stays the same
    logits = (log_opacities - (-log_opacities.expm1()).log()).minimum(logits)
    return replace(gaussians, log_scales=widened.float(), opacity_logits=logits.float(), antialiased=True)


def _note_unused_properties(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> None:
    used = {*POSITION, *_NORMAL, *color_names(ply), "opacity", "opacity_linear", _FILTER}
    used.update(() if gaussians.motion is None else _motion_names(gaussians.basis))
    numbered_and_used = re.compile(rf"(f_dc|f_rest|scale|rot)_\d+$|{PREFIX}\d")
    unused = [
        name for name in ply.properties("vertex") if name not in used and not numbered_and_used.match(name)
    ]
    if names := ", ".join(dict.fromkeys(re.sub(r"_\d+$", "_*", name) for name in unused)):
        notes.append(
            f"Left out the properties {names!r:.200}, which Mottle does not know. The program that wrote them "
            "may draw the scene differently."
        )


def _motion_names(basis: Basis) -> list[str]:
    return [
        "time",
        "log_lifetime",
        *numbered("travel", 3 * basis.terms),
        *numbered("turning", 4 * basis.turns),
    ]


def _with_motion(gaussians: Gaussians, ply: PlyFile) -> Gaussians:
    if (comment := next(iter(ply.versioned_comments(_MOTION_COMMENT)), None)) is None:
        return gaussians
    try:
        kind, terms, turns, frames, seconds = comment.removeprefix(_MOTION_COMMENT).split()
        basis, clip = Basis(kind, int(terms), int(turns)), Clip(int(frames), float(seconds))  # type: ignore[arg-type]
    except (ValueError, InputError) as error:
        raise InputError(
            f"{ply.path} has the damaged comment '{comment}'. Copy or export it again."
        ) from error
    return replace(
        gaussians, motion=_tensor(ply.columns("vertex", _motion_names(basis))), basis=basis, clip=clip
    )


def _with_decoder(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> Gaussians:
    if (comment := next(iter(ply.versioned_comments(_DECODER_COMMENT)), None)) is None:
        return gaussians
    if "decoder" not in ply.tables or gaussians.sh_degree == 0:
        notes.append(
            "It was a neural scene, but has lost its decoder or features, and is drawn without them."
        )
        return gaussians
    weights = ply.columns("decoder", ["weight"])[:, 0]
    try:
        time, *placing = map(float, comment.removeprefix(_DECODER_COMMENT).split())
        if not np.isfinite(np.array([time, *placing, *weights], np.float32)).all():
            raise ValueError("not finite")
        decoder = Decoder(_tensor(weights), _tensor(np.reshape(placing, (3, 4))), time)
        return replace(gaussians, decoder=decoder)
    except (ValueError, InputError) as error:
        raise InputError(f"{ply.path} has a damaged decoder. Copy or export it again.") from error


def _with_reflectance(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> Gaussians:
    if not ply.versioned_comments(_REFLECTANCE_COMMENT):
        return gaussians
    if "reflectance" not in ply.tables:
        notes.append("It was captured under a moving light, but has lost its lobes and networks.")
        return gaussians
    try:
        return replace(
            gaussians, reflectance=Reflectance.unpacked(_tensor(ply.columns("reflectance", ["value"])[:, 0]))
        )
    except InputError as error:
        raise InputError(f"{ply.path} has a damaged reflectance. Copy or export it again.") from error


def _read_positions(ply: PlyFile) -> tuple[torch.Tensor, Origin]:
    if all(
        name in ply.properties("vertex") and ply.tables["vertex"].dtype[name] == "f4" for name in POSITION
    ):
        return _tensor(ply.columns("vertex", POSITION)), ply.origin
    positions = ply.columns("vertex", POSITION, np.float64)
    shift = np.zeros(3)
    if ply.tables["vertex"].dtype["x"].itemsize == 8 and (finite := np.isfinite(positions).all(axis=1)).any():
        middle = np.median(positions[finite], axis=0).round()
        shift = middle if np.abs(middle).max() > FAR_FROM_ZERO else shift
    x, y, z = (shift + ply.origin).tolist()
    return torch.from_numpy(positions - shift).float().contiguous(), (x, y, z)


def _read_log_scales(ply: PlyFile, notes: list[str]) -> torch.Tensor:
    if "scale_2" in ply.properties("vertex"):
        return _tensor(ply.columns("vertex", numbered("scale", 3)))
    notes.append("It holds 2D Gaussians (no scale_2), which were read as flat 3D ones.")
    disc = _tensor(ply.columns("vertex", numbered("scale", 2)))
    return torch.nn.functional.pad(disc, (0, 1), value=FLAT_LOG_SCALE)


def _read_logits(ply: PlyFile, notes: list[str]) -> torch.Tensor:
    if "opacity" in ply.properties("vertex") or "opacity_linear" not in ply.properties("vertex"):
        return _tensor(ply.columns("vertex", ["opacity"])[:, 0])
    opacities = _tensor(ply.columns("vertex", ["opacity_linear"])[:, 0])
    if over := int((opacities > 1).sum()):
        notes.append(f"Lowered {over:,} opacities above 1 to 1.")
    return opacities.clamp(0, 1).logit().clamp(-OPAQUE_LOGIT, OPAQUE_LOGIT)


def _read_sh(ply: PlyFile, notes: list[str]) -> torch.Tensor:
    if "f_dc_0" not in ply.properties("vertex") and "red" in ply.properties("vertex"):
        return sh_from_colors(_tensor(_read_colors(ply, _white(ply))))
    base = ply.columns("vertex", numbered("f_dc", 3))
    return sh_from_channels(base, ply.columns("vertex", rest_names(ply, "vertex")), notes)


def rest_names(ply: PlyFile, element: str) -> list[str]:
    """The properties that hold harmonics above degree 0, channel by channel."""
    count = sum(name.startswith("f_rest_") for name in ply.properties(element))
    if count not in [3 * (coefficient_count(degree) - 1) for degree in range(5)]:
        raise InputError(
            f"{ply.path} has {count} f_rest properties, which is no whole SH degree "
            "(0, 9, 24, 45 or 72). Export it again from the tool that made it."
        )
    return numbered("f_rest", count)


def sh_from_channels(base: np.ndarray, rest: np.ndarray, notes: list[str]) -> torch.Tensor:
    """[N, K, 3] harmonics from degree 0 [N, 3] and the rest [N, 3 (K - 1)], stored channel by channel."""
    stored = rest.shape[1] // 3
    kept = min(stored, coefficient_count(MAX_DEGREE) - 1)
    if kept < stored:
        notes.append(f"Left out the spherical harmonics above degree {MAX_DEGREE}.")
    sh = np.empty((len(base), 1 + kept, 3), np.float32)

    def interleave(job: slice) -> None:
        for start in range(job.start, job.stop, _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            sh[rows, 0] = base[rows]
            for channel in range(3):
                sh[rows, 1:, channel] = rest[rows, channel * stored : channel * stored + kept]

    _in_jobs(interleave, len(base))
    return torch.from_numpy(sh)


def _read_colors(ply: PlyFile, white: int) -> np.ndarray:
    """[N, 3] colours from 0 to 1; grey if the file has none."""
    if names := color_names(ply):
        return ply.columns("vertex", names) / np.float32(white)
    if "f_dc_0" in ply.properties("vertex"):
        return ply.columns("vertex", numbered("f_dc", 3)) * np.float32(C0) + np.float32(0.5)
    return np.full((len(ply.tables["vertex"]), 3), 128 / 255, np.float32)


def color_names(ply: PlyFile) -> list[str]:
    spellings = (_COLOR, [f"diffuse_{name}" for name in _COLOR], ["r", "g", "b"])
    return next((names for names in spellings if set(names) <= set(ply.properties("vertex"))), [])


def _white(ply: PlyFile) -> int:
    """The stored value of full brightness, which a property's type does not settle."""
    if not (names := color_names(ply)):
        return 1
    brightest = np.nan_to_num(ply.columns("vertex", names)).max(initial=0)
    if ply.tables["vertex"].dtype[names[0]].kind == "f" and brightest < 2:
        return 1
    return 255 if brightest < 256 else 65535


def _tensor(values: np.ndarray) -> torch.Tensor:
    result = np.empty(values.shape, np.float32)
    _in_jobs(lambda rows: np.copyto(result[rows], values[rows], casting="unsafe"), len(values))
    return torch.from_numpy(result)


def _in_jobs(work: Callable[[slice], None], rows: int) -> None:
    """Picking columns out of a mapped file waits for memory, which several threads do sooner."""
    jobs = [slice(first, min(first + _ROWS_PER_JOB, rows)) for first in range(0, rows, _ROWS_PER_JOB)]
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as threads:
        list((threads.map if len(jobs) > 1 else map)(work, jobs))


def read_point_cloud(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """World positions [P, 3] as float64 and colours [P, 3] as uint8, of a cloud, a mesh or a scene."""
    return next(point_cloud_blocks(path, sys.maxsize))


def point_cloud_blocks(path: Path, rows: int = 1_000_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """What `read_point_cloud` returns, `rows` points at a time."""
    white = 0
    for ply in vertex_blocks(Path(path), rows):
        points = ply.columns("vertex", POSITION, np.float64) + ply.origin
        white = max(white, _white(ply))
        colors = (np.nan_to_num(_read_colors(ply, white)).clip(0, 1) * 255).round()
        yield np.ascontiguousarray(points), np.ascontiguousarray(colors, np.uint8)


def write_point_cloud(path: Path, points: np.ndarray, colors: np.ndarray) -> None:
    """Write `points` [P, 3], in the precision that they have, with uint8 `colors` [P, 3]."""
    precision = "<f4" if points.dtype == np.float32 else "<f8"
    fields = [(name, precision) for name in POSITION] + [(name, "u1") for name in _COLOR]
    table = np.empty(len(points), fields)
    for name, column in zip(POSITION + _COLOR, [*points.T, *colors.T], strict=True):
        table[name] = column
    write_tables(path, {"vertex": table})
