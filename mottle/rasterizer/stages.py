"""The stages that a back end provides, and the arrays that pass between them.

    project -> bin -> blend          project_grad <- blend_grad

Surfaces are drawn from planar splats, which are splats that keep their plane in space. They share the binning:

    project_planar -> bin -> blend_planar          project_planar_grad <- blend_planar_grad

All tensors are contiguous float32 on the back end's device unless a comment says otherwise.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.conventions import DILATION
from mottle.scene.camera import Camera
from mottle.scene.gaussians import MIP_FILTER_VARIANCE, Gaussians
from mottle.scene.motion import Basis

MAX_CHANNELS = 16  # channels in one blend; `render` draws more in several passes

# A camera as the kernels read it, one float32 vector:
#   rotation (9, row-major), translation (3), position (3), fx, fy, cx, cy, width, height, near,
#   gain (3), time, 1 if it is orthographic, 1 unused
VIEW_SIZE = 28
POSITION = slice(12, 15)
GAIN = slice(22, 25)  # multiplies colours made from harmonics; training sets it to a photo's exposure
TIME = 25
POSE_SIZE = 15  # the leading entries, which have a gradient

# Columns of `Splats.geometry`. With (dx, dy) = pixel - (x, y), a splat's coverage is
#   alpha = opacity * 2^-(u^2 + v^2),  u = u_dx * dx + u_dy * dy,  v = v_dy * dy.
# This factored form of the inverse covariance does not cancel for long, thin splats.
# A splat shows where u^2 + v^2 <= reach, which is log2(opacity / MIN_ALPHA).
GEOMETRY = ("x", "y", "u_dx", "u_dy", "v_dy", "opacity", "depth", "reach")

# Columns of the gradient that `blend_grad` hands to `project_grad`. `cov_xy` is the derivative by
# the one number that fills both off-diagonal entries of the dilated covariance.
GEOMETRY_GRAD = ("x", "y", "cov_xx", "cov_xy", "cov_yy", "log_opacity", "depth", "unused")

# Columns of a planar splat. Its plane lies at depth / w, where w = 1 + tilt_x * dx + tilt_y * dy.
# A surfel's u and v are divided by w too, which makes them exact in perspective.
# For an orthographic camera the plane lies at depth * (2 - w), and nothing is divided.
PLANAR = (*GEOMETRY, "tilt_x", "tilt_y", "absgrad", "weight", "normal_x", "normal_y", "normal_z", "unused")
# Its gradient has GEOMETRY_GRAD in the place of GEOMETRY, and only there do `absgrad` and `weight` hold
# anything: the statistics of training/optim/state.py. For a surfel, which may be far thinner than a pixel, the three
# sums for the covariance are taken along u and v in place of x and y: q u u / 2, q u v and q v v / 2.

# Planes of `PlanarLayers.shape`. With w a splat's blend weight and z the depth of its plane at the pixel:
#   depth_sum: the sum of w z                    median_depth: z where the light falls to a half, or else zero
#   distortion: the sum over pairs of w w' (z - z')^2          normal: the sum of w times the unit normal
SHAPE = ("alpha", "depth_sum", "median_depth", "distortion", "normal_x", "normal_y", "normal_z")

# Columns of what `blend_statistics` returns, each a sum over the pixels.
#   removal_error: the squared change of colour, over all three channels, if this splat alone were left out
#   squared_weight: its blend weight squared, which is the squared change for a unit change of one channel
#   weight: its blend weight
BLEND_STATISTICS = ("removal_error", "squared_weight", "weight")


class Columns(NamedTuple):
    """What `project` reads, or a gradient in the same shapes."""

    means: Tensor  # [N, 3]
    scales: Tensor  # [N, 3] logs if `Options.encoded`
    rotations: Tensor  # [N, 4]
    opacities: Tensor  # [N] logits if `Options.encoded`
    sh: Tensor  # [N, K, 3]; K = 0 when the caller brings its own colours
    motion: Tensor  # [N, M] see scene/motion.py; M = 0 in a static scene

    @staticmethod
    def of(gaussians: Gaussians) -> "Columns":
        columns = gaussians.drawn_columns()
        columns.setdefault("motion", gaussians.means.new_empty(len(gaussians), 0))
        return Columns(*columns.values())


class Options(NamedTuple):
    sh_degree: int  # higher coefficients have no effect and no gradient
    encoded: bool = True
    antialiased: bool = False
    basis: Basis | None = None  # of a moving scene, which is sliced at the view's time
    surfels: bool = (
        False  # planar splats are discs along their first two axes, and the third scale has no effect
    )
    filter_variance: float = MIP_FILTER_VARIANCE  # px^2; matters only if antialiased
    orthographic: bool = (
        False  # as the view is. It chooses the kernels, so that a pinhole's pay nothing for it
    )

    @staticmethod
    def of(gaussians: Gaussians, sh_degree: int) -> "Options":
        """Those that draw a scene as it is marked."""
        return Options(
            sh_degree,
            antialiased=gaussians.antialiased,
            basis=basis_of(gaussians),
            filter_variance=gaussians.filter_variance,
        )

    @property
    def dilation(self) -> float:
        """px^2 added to both axes of a splat."""
        return float(self.filter_variance) if self.antialiased else DILATION


def basis_of(gaussians: Gaussians) -> Basis | None:
    return None if gaussians.motion is None else gaussians.basis


class Splats(NamedTuple):
    """Gaussians as one camera sees them, row for row. Rows that are not drawn have zero geometry."""

    geometry: Tensor  # [N, 8], see GEOMETRY
    colors: Tensor  # [N, 4] RGB and padding; undefined in rows that are not drawn, and when K = 0
    radii: Tensor  # [N] int32 pixels from the centre to the farthest visible point; 0 if not drawn


class Layers(NamedTuple):
    """What `blend` draws, or a gradient in the same shapes."""

    color: Tensor  # [H, W, C] over black
    alpha: Tensor  # [H, W]
    depth_sum: Tensor  # [H, W] depths weighted like colours, not yet divided by alpha


class PlanarLayers(NamedTuple):
    """What `blend_planar` draws, or a gradient in the same shapes."""

    color: Tensor  # [H, W, C] over black
    shape: Tensor  # [7, H, W], see SHAPE


class PlanarSplats(NamedTuple):
    bounds: Tensor  # [N, 8] GEOMETRY of an ellipse outside which the planar splat does not show
    table: Tensor  # [N, 16], see PLANAR; zero in rows that are not drawn
    surfels: bool
    orthographic: bool = False


class Backend(Protocol):
    """Every call returns fresh tensors. `features` is [N, C rounded up to a multiple of 4]."""

    def project(self, columns: Columns, view: Tensor, options: Options) -> Splats:
        """Slice in time, cull, project and colour. A Gaussian with a non-finite value is not drawn."""

    def bin(self, splats: Splats, width: int, height: int) -> Any:
        """List the splats that reach each tile, nearest first; the row number breaks ties."""

    def bin_within(self, splats: Splats, width: int, height: int, capacity: int) -> tuple[Any, Tensor]:
        """As `bin`, without waiting, and [] int64 the pairs that it needs. Over `capacity`, it may list none."""

    def blend(self, geometry: Tensor, features: Tensor, channels: int, tiles: Any) -> Layers:
        """Composite the first `channels` features, front to back."""

    def blend_grad(
        self,
        geometry: Tensor,
        features: Tensor,
        tiles: Any,
        layers: Layers,
        grad: Layers,
        absolute: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The gradient of the geometry (see GEOMETRY_GRAD) and of the features.

        To `absolute` [N, 2] it adds the sums over pixels of |dL/dx| and |dL/dy|, for at most four channels.
        """

    def blend_statistics(self, geometry: Tensor, colors: Tensor, tiles: Any, picture: Tensor) -> Tensor:
        """[N, 3], see BLEND_STATISTICS. `picture` [H, W, 3] is what `blend` drew, over any background."""

    def project_grad(
        self,
        columns: Columns,
        view: Tensor,
        options: Options,
        splats: Splats,
        geometry_grad: Tensor,
        colors_grad: Tensor,
        *,
        pose: bool,
        into: Columns | None = None,
    ) -> tuple[Columns, Tensor | None]:
        """The gradient of the columns, zero in rows not drawn, and if `pose` that of `view`.

        The columns' is added to `into`, if that is given.
        """

    def project_planar(self, columns: Columns, view: Tensor, options: Options) -> tuple[Splats, Tensor]:
        """Splats whose geometry is that of `PlanarSplats.bounds`, and `PlanarSplats.table`."""

    def blend_planar(self, planar: PlanarSplats, features: Tensor, channels: int, tiles: Any) -> PlanarLayers:
        """As `blend`, with each planar splat at the depth where the pixel's ray meets it."""

    def blend_planar_grad(
        self, planar: PlanarSplats, features: Tensor, tiles: Any, layers: PlanarLayers, grad: PlanarLayers
    ) -> tuple[Tensor, Tensor]:
        """The gradient of the planar splats' table and of the features."""

    def planes_grad(
        self,
        columns: Columns,
        view: Tensor,
        options: Options,
        radii: Tensor,
        planar_grad: Tensor,
        into: Columns,
    ) -> Tensor:
        """Add to `into` what comes from tilts, normals and surfels' covariances. Returns the same for `view`."""


def project_planar_grad(
    backend: Backend,
    columns: Columns,
    view: Tensor,
    options: Options,
    splats: Splats,
    planar_grad: Tensor,
    colors_grad: Tensor,
    into: Columns | None = None,
) -> tuple[Columns, Tensor]:
    """The gradient of the columns and of `view`. Centres, opacities and colours take the usual way back."""
    geometry_grad = planar_grad[:, : len(GEOMETRY_GRAD)].clone()
    if options.surfels:
        geometry_grad[:, GEOMETRY_GRAD.index("cov_xx") : GEOMETRY_GRAD.index("log_opacity")] = 0
    into, view_grad = backend.project_grad(
        columns, view, options, splats, geometry_grad, colors_grad, pose=True, into=into
    )
    assert view_grad is not None
    return into, view_grad + backend.planes_grad(columns, view, options, splats.radii, planar_grad, into)


def pack_view(camera: Camera, options: Options | None = None) -> Tensor:
    """[VIEW_SIZE] the camera as the kernels read it, on its pose's device, differentiable in the pose.

    An orthographic one is refused unless the `options` that it is drawn with provide for it.
    """
    if not (options and options.orthographic):
        camera.require_perspective()
    lens = [camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, camera.near]
    lens += [1, 1, 1, camera.time or 0, camera.orthographic, 0]
    pose = camera.camera_from_world
    if pose.is_cpu and not pose.requires_grad:  # the same in NumPy, whose small operations cost a fifth
        rows = pose.double().numpy()[:3]
        parts = [rows[:, :3].ravel(), rows[:, 3], -rows[:, 3] @ rows[:, :3], lens]
        return torch.from_numpy(np.concatenate(parts, dtype=np.float32))
    rotation, translation = pose[:3, :3].double(), pose[:3, 3].double()
    rest = torch.tensor(lens, dtype=torch.float64).to(pose.device, non_blocking=True)
    return torch.cat([rotation.flatten(), translation, -translation @ rotation, rest]).float()
