# The public API, by the topics of docs/reference/api.md. __init__.py reads this file too.
# ruff: noqa: I001

# The core
from .scene.gaussians import Gaussians as Gaussians
from .scene.camera import Camera as Camera
from .rasterizer.rendering import render as render
from .rasterizer.rendering import Rendering as Rendering
from .formats.reading import read_scene as read_scene
from .export.exporting import export_scene as export_scene
from .datasets.reading import read_capture as read_capture
from .training.trainer import train as train
from .training.settings import TrainSettings as TrainSettings

# Errors
from .errors import MottleError as MottleError
from .errors import InputError as InputError
from .errors import DeviceError as DeviceError

# Captures and pictures
from .datasets.capture import Capture as Capture
from .datasets.capture import View as View
from .datasets.demo.reading import demo_capture as demo_capture
from .poses.solving import solve_poses as solve_poses
from .datasets.tensors import read_photos as read_photos
from .datasets.tensors import write_picture as write_picture

# Training and scores
from .training.trainer import Trainer as Trainer
from .training.progress import Progress as Progress
from .metrics.evaluation import evaluate as evaluate
from .metrics.images import psnr as psnr
from .metrics.images import ssim as ssim

# Extending training
from .training.feature import Feature as Feature
from .training.feature import Parameter as Parameter
from .training.pipeline.context import StepContext as StepContext
from .training.feature import Callback as Callback
from .training.densify.strategy import Strategy as Strategy
from .training.densify.strategy import Change as Change
from .training.densify.strategy import Densification as Densification
from .training.optim.state import TrainingState as TrainingState

# More ways to draw
from .rasterizer.renderer import Renderer as Renderer
from .rasterizer.slabs import render_in_slabs as render_in_slabs
from .scene.paths import orbit as orbit
from .viewer.server import Viewer as Viewer
from . import compat as compat
from . import predict as predict

# Neural fields
from . import fields as fields

# Files
from .formats.scene_file import SceneFile as SceneFile
from .export.preparing import Edits as Edits
from .export.compressing import compress_scene as compress_scene
from .compression.settings import CompressSettings as CompressSettings
from .export.baking import bake_harmonics as bake_harmonics
from .export.restoring import restore_location as restore_location
from .scene.clouds import splats_from_points as splats_from_points
from .scene.lifting import splats_from_depths as splats_from_depths

# Editing
from .scene.edits import crop as crop
from .scene.gaussians import concatenate as concatenate
from .scene.edits import remove_floaters as remove_floaters
from .scene.visibility import keep_most_visible as keep_most_visible
from .scene.edits import lower_sh_degree as lower_sh_degree
from .scene.similarity import Similarity as Similarity
from .scene.edits import transform as transform
from .scene.edits import transform_camera as transform_camera
from .scene.framing import estimate_frame as estimate_frame
from .export.editing.edit_list import read_edits as read_edits
from .export.editing.edit_list import EditList as EditList

# Moving scenes
from .scene.motion import Basis as Basis
from .scene.motion import Clip as Clip
from .scene.hierarchy import Hierarchy as Hierarchy
from .scene.xyzt import to_xyzt as to_xyzt
from .scene.xyzt import from_xyzt as from_xyzt

# Surfaces and meshes
from .training.features.surface.losses import normal_consistency as normal_consistency
from .training.features.surface.losses import depth_distortion as depth_distortion
from .training.features.surface.losses import color_variance as color_variance
from .meshing.field import opacity_at as opacity_at
from .meshing.extracting import extract_mesh as extract_mesh
from .meshing.settings import MeshSettings as MeshSettings
from .meshing.mesh import Mesh as Mesh
from .meshing.writing import write_mesh as write_mesh

# Relighting
from .export.materials import fit_materials as fit_materials
from .relighting.relighter import Relighter as Relighter
from .relighting.lights import Sun as Sun
from .relighting.lights import Lamp as Lamp
from .relighting.lights import Environment as Environment
from .relighting.environment_files import read_environment as read_environment

# Pictures as 2D Gaussians
from .rasterizer.additive.rendering import render_2d as render_2d
from .imaging.fitting import fit_image as fit_image
from .imaging.settings import ImageSettings as ImageSettings
from .imaging.picture import SplatImage as SplatImage
from .imaging.decoding import ImageDecoder as ImageDecoder
from .imaging.file import read_splat_image as read_splat_image
from .imaging.file import write_splat_image as write_splat_image
