"""Mottle: Gaussian splatting in Python and CUDA. The names listed here are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mottle.compression.baking import bake_harmonics as bake_harmonics
    from mottle.compression.compressing import compress_scene as compress_scene
    from mottle.compression.exporting import export_scene as export_scene
    from mottle.compression.preparing import Edits as Edits
    from mottle.compression.pruning import keep_most_visible as keep_most_visible
    from mottle.compression.reading import read_scene as read_scene
    from mottle.compression.settings import CompressSettings as CompressSettings
    from mottle.datasets.poses.solving import solve_poses as solve_poses
    from mottle.datasets.reading import read_capture as read_capture
    from mottle.errors import DeviceError as DeviceError
    from mottle.errors import InputError as InputError
    from mottle.errors import MottleError as MottleError
    from mottle.imaging.decoding import ImageDecoder as ImageDecoder
    from mottle.imaging.file import read_splat_image as read_splat_image
    from mottle.imaging.file import write_splat_image as write_splat_image
    from mottle.imaging.fitting import fit_image as fit_image
    from mottle.imaging.picture import SplatImage as SplatImage
    from mottle.meshing.extracting import extract_mesh as extract_mesh
    from mottle.meshing.field import opacity_at as opacity_at
    from mottle.meshing.mesh import Mesh as Mesh
    from mottle.meshing.settings import MeshSettings as MeshSettings
    from mottle.meshing.writing import write_mesh as write_mesh
    from mottle.rasterizer.additive.rendering import render_2d as render_2d
    from mottle.rasterizer.renderer import Renderer as Renderer
    from mottle.rasterizer.rendering import Rendering as Rendering
    from mottle.rasterizer.rendering import render as render
    from mottle.rasterizer.slabs import render_in_slabs as render_in_slabs
    from mottle.scene.camera import Camera as Camera
    from mottle.scene.clouds import splats_from_points as splats_from_points
    from mottle.scene.edits import crop as crop
    from mottle.scene.edits import lower_sh_degree as lower_sh_degree
    from mottle.scene.edits import remove_floaters as remove_floaters
    from mottle.scene.edits import transform as transform
    from mottle.scene.edits import transform_camera as transform_camera
    from mottle.scene.framing import estimate_frame as estimate_frame
    from mottle.scene.gaussians import Gaussians as Gaussians
    from mottle.scene.hierarchy import Hierarchy as Hierarchy
    from mottle.scene.motion import Basis as Basis
    from mottle.scene.motion import Clip as Clip
    from mottle.scene.similarity import Similarity as Similarity
    from mottle.scene.xyzt import from_xyzt as from_xyzt
    from mottle.scene.xyzt import to_xyzt as to_xyzt
    from mottle.training.evaluation import evaluate as evaluate
    from mottle.training.settings import TrainSettings as TrainSettings
    from mottle.training.surface.losses import color_variance as color_variance
    from mottle.training.surface.losses import depth_distortion as depth_distortion
    from mottle.training.surface.losses import normal_consistency as normal_consistency
    from mottle.training.trainer import Trainer as Trainer
    from mottle.viewer.server import Viewer as Viewer

# Imported on first use, so that `mottle --help` does not wait for torch.
_HOMES = {
    "Basis": "scene.motion",
    "Camera": "scene.camera",
    "Clip": "scene.motion",
    "CompressSettings": "compression.settings",
    "DeviceError": "errors",
    "Edits": "compression.preparing",
    "Gaussians": "scene.gaussians",
    "Hierarchy": "scene.hierarchy",
    "ImageDecoder": "imaging.decoding",
    "InputError": "errors",
    "Mesh": "meshing.mesh",
    "MeshSettings": "meshing.settings",
    "MottleError": "errors",
    "Renderer": "rasterizer.renderer",
    "Rendering": "rasterizer.rendering",
    "Similarity": "scene.similarity",
    "SplatImage": "imaging.picture",
    "TrainSettings": "training.settings",
    "Trainer": "training.trainer",
    "Viewer": "viewer.server",
    "bake_harmonics": "compression.baking",
    "color_variance": "training.surface.losses",
    "compress_scene": "compression.compressing",
    "crop": "scene.edits",
    "depth_distortion": "training.surface.losses",
    "estimate_frame": "scene.framing",
    "evaluate": "training.evaluation",
    "export_scene": "compression.exporting",
    "extract_mesh": "meshing.extracting",
    "fit_image": "imaging.fitting",
    "from_xyzt": "scene.xyzt",
    "keep_most_visible": "compression.pruning",
    "lower_sh_degree": "scene.edits",
    "normal_consistency": "training.surface.losses",
    "opacity_at": "meshing.field",
    "read_capture": "datasets.reading",
    "read_scene": "compression.reading",
    "read_splat_image": "imaging.file",
    "remove_floaters": "scene.edits",
    "render": "rasterizer.rendering",
    "render_2d": "rasterizer.additive.rendering",
    "render_in_slabs": "rasterizer.slabs",
    "solve_poses": "datasets.poses.solving",
    "splats_from_points": "scene.clouds",
    "to_xyzt": "scene.xyzt",
    "transform": "scene.edits",
    "transform_camera": "scene.edits",
    "write_mesh": "meshing.writing",
    "write_splat_image": "imaging.file",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mottle' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"mottle.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
