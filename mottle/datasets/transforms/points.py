"""Finds the points of a transforms.json: in the PLY file that it names, beside it, or in nerfstudio's COLMAP model."""

import os

import numpy as np

from mottle.datasets.capture import View
from mottle.datasets.colmap.reader import Model, find_models, model_folders, read_points
from mottle.datasets.finding import child, portable
from mottle.datasets.geodesy import transformed
from mottle.datasets.json_files import Entry
from mottle.datasets.points import Points, named_cloud, no_points, points_beside
from mottle.errors import InputError

# How nerfstudio has turned COLMAP's world over the years, also before it recorded that.
_USUAL_TURNS = (
    np.eye(3, 4),
    np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]),
    np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]),
)


def points_of(document: Entry, views: list[View], notes: list[str]) -> Points:
    main = document.source
    if name := document.fields.get("ply_file_path"):
        path = main.parent / portable(str(name))
        if os.path.isfile(path := child(path.parent, path.name)):  # noqa: PTH113 (no error if too long)
            return named_cloud(path, views, notes)
        notes.append(f"{main.name} names the points {portable(str(name))}, which are missing.")
    points = points_beside(main.parent, views, notes)
    try:
        return points if len(points[0]) else _points_of_model(document, views, notes)
    except InputError as error:
        notes.append(f"Going on without points. {error}")
        return no_points()


def _points_of_model(document: Entry, views: list[View], notes: list[str]) -> Points:
    """nerfstudio turns the cameras by `applied_transform`, and leaves the model as it was."""
    if not (workspace := child(document.source.parent, "colmap")).is_dir():
        return no_points()
    turns = list(_USUAL_TURNS)
    if is_stated := "applied_transform" in document.fields:
        turns.insert(0, document.transform("applied_transform") * document.number("applied_scale", 1.0))
    positions = np.stack([view.camera.position.numpy() for view in views[:: len(views) // 50 + 1]])
    models = find_models(workspace)
    choices = [(model, turn) for model in models for turn in turns if _has_cameras_at(model, turn, positions)]
    if not choices and is_stated:  # the poses were refined since, or only the points were kept
        choices = [(Model(folder, ".bin"), turns[0]) for folder in model_folders(workspace)]
    for model, turn in choices:
        points, colors = read_points(model, notes)
        if len(points):
            notes.append(f"The points are read from {model.folder}, and turned as the cameras were.")
            return transformed(turn, points), colors
    if models and not choices:
        notes.append(
            f"Left out the points in {models[0].folder}, since its cameras are not those of the frames."
        )
    return no_points()


def _has_cameras_at(model: Model, turn: np.ndarray, positions: np.ndarray) -> bool:
    """By position, since nerfstudio renames the photos."""
    if not model.images:
        return False
    poses = np.stack([image.camera_from_world() for image in model.images])
    own = transformed(turn, -np.einsum("nji,nj->ni", poses[:, :3, :3], poses[:, :3, 3]))
    gaps = [np.linalg.norm(own - position, axis=1).min() for position in positions]
    return bool(np.median(gaps) < 1e-3 * np.ptp(own, axis=0).max())
