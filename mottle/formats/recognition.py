"""Tells other programs' scenes by their names and first bytes, and says what to do with those that are not read."""

import re
from contextlib import suppress
from pathlib import Path

from mottle.formats.names import SCENE_FILE

SOG_META_FILE = "meta.json"
STREAMED_SOG_FILE = "lod-meta.json"
TILESET_FILE = "tileset.json"

_START_BYTES = 1 << 16
_CONVERT = "Convert it with `npx @playcanvas/splat-transform {arguments} scene.ply`, and give that."
_ANCHORS = (
    "holds the anchors of Scaffold-GS or a method built on it, which become Gaussians only through that "
    "program's networks. View it there, or train a scene from its photos with `mottle train`."
)
_CHECKPOINT = (
    "is a PyTorch checkpoint, which Mottle does not open because loading one can run any code. Give the PLY "
    "file of that training instead: point_cloud/iteration_N/point_cloud.ply from Inria's code, what "
    "`--save_ply` writes in gsplat, or what `ns-export gaussian-splat` writes in nerfstudio."
)
_LEGACY_TORCH_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # pickled, after the protocol


def scene_file_in(folder: Path) -> Path | None:
    """The file that holds the scene of a run, an unbundled or streamed SOG, or another trainer's output folder."""
    if (folder / SCENE_FILE).is_file():
        return folder / SCENE_FILE
    if b'"means"' in _start_of(folder / SOG_META_FILE):
        return folder / SOG_META_FILE
    if (folder / STREAMED_SOG_FILE).is_file():
        return folder / STREAMED_SOG_FILE
    # Inria's layout from any of its levels, and then gsplat's.
    patterns = (
        "point_cloud/iteration_*/point_cloud.ply",
        "iteration_*/point_cloud.ply",
        "ply/point_cloud_*.ply",
    )
    files = [file for pattern in patterns for file in folder.glob(pattern)]
    if folder.name.startswith("iteration_"):
        files += folder.glob("point_cloud.ply")
    return max(files, key=lambda file: _iteration(file.relative_to(folder)), default=None)


def why_unread(path: Path) -> str | None:
    """For a scene of a kind that Mottle knows and does not read: what it is and what to do, as whole sentences."""
    if path.is_dir():
        inside = [scene_file_in(path)]
        if inside[0] is None:
            for pattern in (
                TILESET_FILE,
                "*.ksplat",
                "*.lcc",
                "*.lcc2",
                "*.pth",
                "ckpts/*.pt",
                "nerfstudio_models/*.ckpt",
            ):
                inside += sorted(path.glob(pattern))[-1:]
        return next(filter(None, (why_unread(file) for file in inside if file and file.is_file())), None)
    start, suffix = _start_of(path), path.suffix.lower()
    quoted = f'"{path}"' if " " in str(path) else str(path)
    if start.startswith(b"ply") and re.search(rb"^property \w+ f_anchor_feat_0\s", start, re.MULTILINE):
        return f"{path} {_ANCHORS}"
    if _is_checkpoint(path, start):
        return f"{path} {_CHECKPOINT}"
    if suffix == ".json" and b'"geometricError"' in start:
        return (
            f"{path} indexes 3D Tiles, which Mottle writes and does not read. "
            "Give the scene that they were made from, or the .glb file of one tile."
        )
    if suffix == ".ksplat" and start.startswith(b"\0"):  # its major version
        remedy = _CONVERT.format(arguments=quoted)
        return f"{path} is a .ksplat scene of GaussianSplats3D, which Mottle does not read. {remedy}"
    if suffix in (".lcc", ".lcc2") and start:
        remedy = _CONVERT.format(arguments=f"--select-lod 0 {quoted}")
        return f"{path} indexes a streamed LCC scene, which Mottle does not read. {remedy}"
    return None


def describe_scene(path: Path) -> str | None:
    """For a file or folder that was taken for a capture: if it is a splat scene, what it is and what to do.

    Ask only once no cameras were found, since a capture may have a scene beside its photos.
    """
    if reason := why_unread(path):
        return reason
    file = scene_file_in(path) if path.is_dir() else path
    if file is None or (file == path and not holds_scene(path)):
        return None
    where = "" if file == path else f", in {file.relative_to(path).as_posix()}"
    return f"{path} holds a finished splat scene{where}, not a capture. Open it with `mottle view` or `mottle export`."


def holds_scene(path: Path) -> bool:
    """Whether a file or folder is a splat scene, read or not, by the little that is quick to check."""
    if why_unread(path):
        return True
    if path.is_dir():
        return scene_file_in(path) is not None
    start = _start_of(path)
    if start.startswith(b"ply"):
        return re.search(rb"^property \w+ (rot_0|packed_position)\s", start, re.MULTILINE) is not None
    is_sog = path.name == SOG_META_FILE and b'"means"' in start
    return (
        is_sog
        or path.name == STREAMED_SOG_FILE
        or path.suffix.lower() in (".splat", ".spz", ".sog", ".mottle")
    )


def _start_of(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(_START_BYTES)
    return b""


def _iteration(file: Path) -> int:
    return max(map(int, re.findall(r"\d+", file.as_posix())), default=0)


def _is_checkpoint(path: Path, start: bytes) -> bool:
    """PyTorch writes a ZIP file that begins with a pickle, and before version 1.6 wrote the pickle alone."""
    if start.startswith(b"PK\x03\x04"):
        return b"/data.pkl" in start[:512]
    return start.startswith(b"\x80") and _LEGACY_TORCH_MAGIC in start[:32]
