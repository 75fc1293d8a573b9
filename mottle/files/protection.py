"""Recognises the files that no writer may replace: those of a capture, and those of a run.

It goes by what lies around a file, so a capture or a run stays protected when it is moved, and when the command
at hand has never read it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path

from mottle.errors import InputError
from mottle.files.marks import TIFF_SUFFIXES, is_own_output, is_training_folder

_PICTURES = (
    ".png",
    ".jpg",
    ".jpeg",
    *TIFF_SUFFIXES,
)  # Mottle writes no other kinds, so it cannot replace them
_VIDEOS = (".mp4", ".mov", ".mkv", ".webm")
_RUN_FILES = re.compile(r"scene\.ply|run\.json|metrics\.json|edits\.json|previews/[0-3]\.png")
_CAMERA_FILES = re.compile(
    r"transforms(_\w+)?\.json|poses_bounds\.npy|cameras\.npz|(train|test)_meta\.json|reconstruction\.json|.*\.sfm"
    r"|cameras\.(bin|txt)|photos_folder\.txt|cfg_args|meshroomcache"
)
_CAMERA_FOLDERS = {
    "sparse": ("cameras.*", "*/cameras.*"),
    "colmap": ("sparse/cameras.*", "sparse/*/cameras.*"),
    "dense": ("sparse/cameras.*", "sparse/*/cameras.*", "*/sparse/cameras.*"),
    "opensfm": ("reconstruction.json",),
}
_PHOTO_FOLDERS = re.compile(r"((dense|colmap)/(\d+/)?)?(images|masks?|rgb|ims)(_\d+)?/.*")
_DEEPEST = 4  # folders between a capture and its files, as in dense/0/images/left/1.jpg
# So many pictures from one camera are taken for a capture: if they are numbered alike, and whatever their names.
_NUMBERED_SERIES, _SERIES = 3, 8

_owned: list[Path] = []  # not a context variable, which the threads of a pool would not see


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Lift the protection inside `folder`, for the writer of that run or capture, once it has checked the folder."""
    _owned.append(resolved := folder.resolve())
    try:
        yield
    finally:
        _owned.remove(resolved)


class Protection:
    """Judges paths. It remembers the folders that it has looked at, so use one for one moment's questions."""

    def __init__(self) -> None:
        self._is_run = cache(is_training_folder)
        self._camera_files = cache(_camera_files)
        self._text_of = cache(_text_of)

    def refuse(self, path: Path) -> None:
        """Raise if `path` is a file of a run or of a capture, under this name or through a link."""
        if not any(path.parent.resolve().is_relative_to(folder) for folder in tuple(_owned)):
            self.refuse_capture_file(path)
            if os.path.lexists(path):
                self.refuse_run_file(path)

    def refuse_capture_file(self, path: Path) -> None:
        for place in _spellings(path):
            if role := self._role_in_a_capture(place):
                raise InputError(
                    f"{path} is {role}, which Mottle never replaces. Choose another name or folder."
                )

    def refuse_among_photos(self, path: Path) -> None:
        """Raise if a picture at `path`, even a new one, would be read as a photo or a mask of a capture."""
        for place in _spellings(path) if path.suffix.lower() in _PICTURES else ():
            for folder, name in _ancestors(place):
                if _PHOTO_FOLDERS.fullmatch(name.lower()) and self._camera_files(folder):
                    raise InputError(
                        f"{path.parent} is where the capture {folder} keeps its photos or masks. "
                        "Choose another folder."
                    )

    def refuse_run_file(self, path: Path) -> None:
        """Raise if `path` has the name of a run's own file, whether or not the run has written it yet."""
        for place in _spellings(path):
            for folder, name in _ancestors(place):
                if _RUN_FILES.fullmatch(name.lower()) and self._is_run(folder):
                    raise InputError(
                        f"{path} belongs to the run {folder}, and no output may replace it. "
                        "Choose another name or folder."
                    )

    def _role_in_a_capture(self, path: Path) -> str | None:
        if not os.path.isfile(path) or is_own_output(path.parent):  # noqa: PTH113 (no error if too long)
            return None
        suffix = path.suffix.lower()
        is_footage = suffix in _PICTURES + _VIDEOS
        for folder, name in _ancestors(path):
            if not (cameras := self._camera_files(folder)):
                continue
            if path in cameras and path.name != "photos_folder.txt":
                return f"a camera file of the capture {folder}"
            if is_footage and (
                _PHOTO_FOLDERS.fullmatch(name.lower())
                or not is_own_output(path)
                or self._named(name, cameras)
            ):
                return f"a photo, mask or video of the capture {folder}"
            if suffix == ".ply" and (_is_point_cloud(path) or self._named(name, cameras)):
                return f"the point cloud of the capture {folder}"
        if suffix in _PICTURES and _is_in_a_series(path):
            return f"one of the photos in {path.parent}"
        return None

    def _named(self, name: str, cameras: list[Path]) -> bool:
        """Whether a JSON file of cameras has the path `name`, from which some leave out `.png`."""
        spellings = {f'"{start}{end}"' for start in ("", "./") for end in (name, name.removesuffix(".png"))}
        texts = [self._text_of(file) for file in cameras if file.suffix.lower() == ".json"]
        return any(spelling in text for text in texts for spelling in spellings)


def _spellings(path: Path) -> list[Path]:
    """A capture may be made of links to photos, and a link may lead into a capture."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (it removes `..` and follows no link)
    return list(
        dict.fromkeys(
            [absolute, Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))]
        )
    )


def _ancestors(path: Path) -> Iterator[tuple[Path, str]]:
    """The nearest folders above `path`, each with the path from there."""
    for folder in islice(path.parents, _DEEPEST + 1):
        yield folder, path.relative_to(folder).as_posix()


def _camera_files(folder: Path) -> list[Path]:
    """The files that make `folder` a capture with poses."""
    with suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 (making a Path of every photo is slow)
        found = [folder / name for name in names if _is_camera_file(folder, name)]
        for name in names:
            for pattern in _CAMERA_FOLDERS.get(name.lower(), ()):
                found += (folder / name).glob(pattern)
        return found
    return []


def _is_camera_file(folder: Path, name: str) -> bool:
    name_lower = name.lower()
    if name_lower.endswith((".xml", ".csv")):  # of Metashape and RealityScan, under any name
        head = _head(folder / name).replace(b"\0", b"").lower()
        return b"<sensors" in head or all(column in head for column in (b"name", b"pitch", b"roll"))
    if name_lower == "dataset.json":  # of Nerfies
        return (folder / "camera").is_dir()
    return bool(_CAMERA_FILES.fullmatch(name_lower))


def _head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():  # opening a pipe would wait
            with path.open("rb") as file:
                return file.read(1 << 14)
    return b""


def _text_of(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace").replace("\\\\", "/")
    return ""


def _is_point_cloud(path: Path) -> bool:
    """As opposed to the Gaussians and the meshes that Mottle writes."""
    header = _head(path).partition(b"end_header")[0]
    is_mottles_kind = re.search(rb" scale_0| packed_position|element face [1-9]", header)
    return header.startswith(b"ply") and not is_mottles_kind


def _is_in_a_series(path: Path) -> bool:
    """Whether `path` is one of several photos from one camera, which are a capture even with no poses yet."""
    if (camera := _camera_of(path)) is None:
        return False
    with suppress(OSError):
        alike = (other for other in path.parent.iterdir() if _camera_of(other) == camera)
        names = [re.sub(r"\d+", "0", other.name) for other in islice(alike, _SERIES)]
        return len(names) == _SERIES or names.count(re.sub(r"\d+", "0", path.name)) >= _NUMBERED_SERIES
    return False


def _camera_of(path: Path) -> object:
    """What the photos of one camera share: the model in their EXIF, or else their size. None for other files."""
    from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

    if path.suffix.lower() not in _PICTURES or not path.is_file() or is_own_output(path):
        return None
    # Image.open would warn of a large photo, though only its header is read.
    for kind in (JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile, TiffImagePlugin.TiffImageFile):
        with suppress(OSError, SyntaxError, ValueError), kind(path) as picture:
            return Image.Image.getexif(picture).get(ExifTags.Base.Model) or sorted(picture.size)
    return None
