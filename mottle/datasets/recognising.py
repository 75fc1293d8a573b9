"""Names the projects and camera files of other tools that Mottle does not read, each with a remedy."""

from pathlib import Path

from mottle.datasets.finding import child, files_in
from mottle.datasets.text_files import beginning

_AS_COLMAP = "Export its cameras as a COLMAP model"
_METASHAPE = "a Metashape project", "Export its cameras with File > Export > Export Cameras"
_REALITYSCAN = (
    "a RealityScan project",
    'Export its registration as "Internal/External camera parameters" or COLMAP',
)
# By how a name ends: what that is, and how to get cameras that Mottle reads out of it.
_UNREAD_CAMERAS = {
    **dict.fromkeys((".psx", ".psz"), _METASHAPE),
    **dict.fromkeys((".rcproj", ".rsproj", ".rcalign", ".rsalign"), _REALITYSCAN),
    ".mg": ("a Meshroom project", "Compute it, and give the folder that holds its MeshroomCache"),
    "sfm.abc": ("Meshroom's cameras in Alembic", "Give the cameras.sfm that was written with it"),
    ".nvm": ("a VisualSFM model", "Solve the photos with COLMAP"),
    **dict.fromkeys(
        ("bundle.out", "bundle.rd.out"), ("a Bundler model", f"{_AS_COLMAP} from the tool that wrote it")
    ),
    **dict.fromkeys(
        ("sfm_data.json", "sfm_data.bin"), ("an openMVG model", "Convert it with openMVG_main_openMVG2Colmap")
    ),
    ".p4d": ("a Pix4D project", f"{_AS_COLMAP}, by way of its OPF export"),
    ".r3d": ("a Record3D recording", "Convert it with nerfstudio's `ns-process-data record3d`"),
}
PROJECT_SUFFIXES = frozenset(end for end in _UNREAD_CAMERAS if end.startswith(".")) | {".abc"}
_POLYCAM = "Polycam's raw export", "Convert it with nerfstudio's `ns-process-data polycam`"
_SIDECARS = "RealityScan's cameras in XMP files", _REALITYSCAN[1]


def unread_cameras(path: Path) -> tuple[str, str] | None:
    """What the file `path` is, or what that folder holds, if it is cameras in another form; and the remedy."""
    if not path.is_dir():
        return next((each for end, each in _UNREAD_CAMERAS.items() if path.name.lower().endswith(end)), None)
    for file in files_in(path, *_UNREAD_CAMERAS):
        if found := unread_cameras(file):
            return f"{found[0]}, {file.name}", found[1]
    if any(child(child(path, "keyframes"), name).is_dir() for name in ("cameras", "corrected_cameras")):
        return _POLYCAM
    folders = [folder for folder in (path, child(path, "images")) if folder.is_dir()]
    sidecars = [file for folder in folders for file in files_in(folder, ".xmp")[:1]]
    return _SIDECARS if any("xcr:Rotation" in beginning(file) for file in sidecars) else None
