"""A small model after PFGS (Wang et al. 2024): a Gaussian for each point of a cloud, and a decoder for renders."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.predict.cameras import CameraBatch, taken
from mottle.predict.layers import Residual, beside, convolution, perceptron, planes_of, silent
from mottle.predict.rendering import GaussianBatch, render_batch
from mottle.scene.rotations import multiply_quaternions, quaternion_from_matrix

_NEIGHBOURS = 16  # with the point itself
_FEATURES = 9  # that are splatted beside the colour
_LEVELS = 3  # of the decoder, each half the size of the last
_DISTANCES_AT_ONCE = 2**26


class PointRegressor(nn.Module):
    """Each point sees its neighbours in a frame fitted to them, in units of their distance.

    So it takes a cloud of any size and place. On a GPU the search for neighbours is quadratic in the points.
    """

    def __init__(self, *, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.first = perceptron(10, width, width)
        self.messages = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.edges = nn.ModuleList(nn.Linear(10, width) for _ in range(layers))
        self.updates = nn.ModuleList(perceptron(2 * width, 2 * width, width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), silent(width, 14 + _FEATURES))
        channels = 4 + _FEATURES
        self.levels = nn.ModuleList(
            nn.Sequential(convolution(channels + width * (level > 0), width), nn.ReLU(), Residual(width))
            for level in range(_LEVELS)
        )
        self.paint = silent(width, 3)

    def forward(self, points: Tensor, colors: Tensor) -> GaussianBatch:
        """From finite `points` and their `colors` [B, P, 3]. Three of the result's channels are plain colour."""
        if (
            points.ndim != 3
            or points.shape[2] != 3
            or colors.shape != points.shape
            or points.shape[1] < _NEIGHBOURS
        ):
            raise InputError(
                f"Points and their colours must both have shape [B, P, 3], with P from {_NEIGHBOURS} up; got "
                f"{list(points.shape)} and {list(colors.shape)}."
            )
        neighbours = nearest_points(points.detach(), _NEIGHBOURS)

        def around(values: Tensor) -> Tensor:
            return taken(values, neighbours.flatten(1)).unflatten(1, neighbours.shape[1:])

        offsets = around(points) - points[:, :, None]
        unit = offsets.norm(dim=-1).mean(dim=-1, keepdim=True).clamp_min(1e-12)
        offsets = offsets / unit[..., None]
        axes = principal_axes(offsets.detach())
        local = (offsets[..., None, :] * axes[:, :, None]).sum(dim=-1)
        own = colors[:, :, None].expand_as(local)
        edges = torch.cat(
            [local, local.norm(dim=-1, keepdim=True), 2 * own - 1, 4 * (around(colors) - own)], dim=-1
        )
        state = self.first(edges).amax(dim=2)
        for message, edge, update in zip(self.messages, self.edges, self.updates, strict=True):
            heard = (around(message(state)) + edge(edges)).relu().mean(dim=2)
            state = state + update(torch.cat([state, heard], dim=-1))

        shifts, sizes, turns, opacities, tints, features = self.head(state).split(
            [3, 3, 4, 1, 3, _FEATURES], dim=-1
        )
        sizes = torch.cat(
            [sizes[..., :2] - 1.2, sizes[..., 2:] - 3], dim=-1
        )  # discs that just overlap, at first
        turns = torch.cat([1 + turns[..., :1], turns[..., 1:]], dim=-1)
        return GaussianBatch(
            points + unit * (shifts.tanh()[..., None] * axes).sum(dim=-2),
            2 * unit * sizes.sigmoid(),
            multiply_quaternions(quaternion_from_matrix(axes.mT), turns),
            (opacities[..., 0] + 2).sigmoid(),
            torch.cat([colors + 0.3 * tints, features], dim=-1),
        )

    def draw(self, gaussians: GaussianBatch, cameras: CameraBatch) -> tuple[Tensor, Tensor]:
        """Both [B, V, H, W, 3]: the plain splats, and the decoder's picture, from coarse renders up to the finest."""
        state = None
        for level, layers in enumerate(self.levels):
            shrink = 2 ** (_LEVELS - 1 - level)
            drawn = render_batch(
                gaussians, cameras.resized(-(-cameras.width // shrink), -(-cameras.height // shrink))
            )
            planes = planes_of(torch.cat([drawn.color, drawn.alpha[..., None]], dim=-1))
            state = layers(planes if state is None else beside(planes, state))
        assert state is not None
        plain = drawn.color[..., :3]
        return plain, plain + self.paint(state.permute(0, 2, 3, 1)).view_as(plain)


def nearest_points(points: Tensor, count: int) -> Tensor:
    """[B, P, count] the rows of the nearest to each of `points` [B, P, 3], itself among them."""
    if points.is_cpu:
        from scipy.spatial import KDTree

        return torch.stack(
            [torch.from_numpy(KDTree(cloud).query(cloud, count)[1]) for cloud in points.numpy()]
        )
    return nearest_by_comparing_all(points, count)


def nearest_by_comparing_all(points: Tensor, count: int) -> Tensor:
    found = []
    for some in points.split(max(_DISTANCES_AT_ONCE // (points.numel() // 3), 1), dim=1):
        squares = (some[:, :, None, 0] - points[:, None, :, 0]).square_()
        for axis in (1, 2):
            gaps = some[:, :, None, axis] - points[:, None, :, axis]
            squares.addcmul_(gaps, gaps)
        found.append(squares.topk(count, largest=False, sorted=False).indices)
    return torch.cat(found, dim=1)


def principal_axes(offsets: Tensor) -> Tensor:
    """[..., 3, 3] rows along the widest spread of `offsets` [..., K, 3], across it, and normal to both.

    By power iteration, since `torch.linalg.eigh` waits for the device. The normal leads the covariance's adjugate. Each
    axis points to the side where the offsets' mean lies, so that the frame turns with the cloud.
    """
    mean = offsets.mean(dim=-2)
    centered = offsets - mean[..., None, :]
    covariance = (centered[..., None] * centered[..., None, :]).mean(dim=-3) + 1e-4 * torch.eye(
        3, device=offsets.device
    )
    adjugate = torch.linalg.cross(covariance.roll(-1, dims=-2), covariance.roll(-2, dims=-2))

    def leading(matrix: Tensor) -> Tensor:
        for _ in range(6):
            matrix = matrix / matrix.diagonal(dim1=-2, dim2=-1).sum(dim=-1)[..., None, None]
            matrix = (matrix[..., None] * matrix[..., None, :, :]).sum(dim=-2)
        longest = matrix.diagonal(dim1=-2, dim2=-1).argmax(dim=-1)[..., None, None]
        axis = normalize(matrix.take_along_dim(longest, dim=-2)[..., 0, :], dim=-1)
        return axis.where((axis * mean).sum(dim=-1, keepdim=True) >= 0, -axis)

    normal, widest = leading(adjugate), leading(covariance)
    across = normalize(torch.linalg.cross(normal, widest), dim=-1)
    return torch.stack([torch.linalg.cross(across, normal), across, normal], dim=-2)
