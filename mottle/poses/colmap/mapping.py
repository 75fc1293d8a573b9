"""COLMAP's estimators and its incremental mapper. It runs only in the worker."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from mottle.poses.colmap.problems import CameraModel, Correspondences, Graph, Located, Placement

Progress = Callable[[int], None]

MAX_ERROR = 4.0  # working pixels
_UNCALIBRATED = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED

pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
pycolmap.logging.logtostderr, pycolmap.logging.colorlogtostderr = True, False


def focal_lengths(progress: Progress, graph: Graph, path: Path, seed: int) -> list[float]:
    """For each camera, the one that brings the fundamental matrices nearest to essential ones."""
    _write_database(graph, path)
    options = pycolmap.ViewGraphCalibrationOptions(random_seed=seed, reestimate_relative_pose=False)
    pycolmap.calibrate_view_graph(path, options)
    with pycolmap.Database.open(path) as database:
        return [database.read_camera(index + 1).params[0] for index in range(len(graph.cameras))]


def map_incrementally(progress: Progress, graph: Graph, path: Path, seed: int) -> Placement:
    """The largest group that COLMAP's incremental mapper finds. It is sure-footed, but slow."""
    _write_database(graph, path)
    options = pycolmap.IncrementalPipelineOptions(random_seed=seed, extract_colors=False, min_model_size=3)
    # Our own adjustment follows, so this one need only keep the model in shape.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_global_max_refinements, options.ba_local_max_refinements = 2, 1
    options.ba_global_function_tolerance = options.ba_local_function_tolerance = 1e-4
    options.mapper.init_min_num_inliers, options.mapper.abs_pose_min_num_inliers = 50, 20
    manager = pycolmap.ReconstructionManager()

    def advance() -> None:
        progress(max(manager.get(index).num_reg_images() for index in range(manager.size())))

    with pycolmap.Database.open(path) as database:
        pipeline = pycolmap.IncrementalPipeline(options, database, manager)
        pipeline.add_callback(pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, advance)
        pipeline.run()
    models = map(manager.get, range(manager.size()))
    model = max(models, key=lambda each: each.num_reg_images(), default=pycolmap.Reconstruction())
    images = [model.image(number) for number in model.reg_image_ids()]
    poses = {image.image_id - 1: image.cam_from_world().matrix() for image in images}
    return Placement(poses, {image.camera_id - 1: image.camera.params.tolist() for image in images})


def absolute_poses(progress: Progress, problems: list[Correspondences], seed: int) -> list[Located | None]:
    def locate(problem: Correspondences) -> Located | None:
        estimation = pycolmap.AbsolutePoseEstimationOptions(estimate_focal_length=problem.free_focal)
        estimation.ransac.mergedict({"max_error": 2 * MAX_ERROR, "random_seed": seed})
        refinement = pycolmap.AbsolutePoseRefinementOptions(refine_focal_length=problem.free_focal)
        camera = _camera(problem.camera)
        found = pycolmap.estimate_and_refine_absolute_pose(
            problem.pixels, problem.points, camera, estimation, refinement
        )
        return found and Located(found["cam_from_world"].matrix(), found["inlier_mask"], camera.params[0])

    return _on_all_cores(locate, problems)


def relative_poses(
    progress: Progress, pairs: list[tuple[CameraModel, np.ndarray, CameraModel, np.ndarray]], seed: int
) -> list[Located | None]:
    """For two cameras and their matched pixels, the second from the first, with a baseline of one."""

    def relate(pair: tuple[CameraModel, np.ndarray, CameraModel, np.ndarray]) -> Located | None:
        options = pycolmap.RANSACOptions(
            max_error=MAX_ERROR / 2, random_seed=seed, min_num_trials=30, max_num_trials=1000
        )
        found = pycolmap.estimate_relative_pose(_camera(pair[0]), pair[1], _camera(pair[2]), pair[3], options)
        return found and Located(
            found["cam2_from_cam1"].matrix(), found["inlier_mask"], pair[2].parameters[0]
        )

    return _on_all_cores(relate, pairs)


def _on_all_cores(function: Callable[[Any], Located | None], items: list[Any]) -> list[Located | None]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def _camera(model: CameraModel, camera_id: int = 1) -> pycolmap.Camera:
    camera = pycolmap.Camera(
        camera_id=camera_id, model=model.name, width=model.width, height=model.height, params=model.parameters
    )
    camera.has_prior_focal_length = model.known
    return camera


def _write_database(graph: Graph, path: Path) -> None:
    """Picture i becomes image i + 1, and likewise for cameras."""
    path.unlink(missing_ok=True)
    cameras = [_camera(model, number) for number, model in enumerate(graph.cameras, 1)]
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for camera in cameras:
            database.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for number, (index, keypoints) in enumerate(zip(graph.camera_of, graph.keypoints, strict=True), 1):
            image = pycolmap.Image(name=str(number), camera_id=index + 1, image_id=number)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=number, rig_id=index + 1)
            frame.add_data_id(pycolmap.data_t(cameras[index].sensor_id, number))
            database.write_frame(frame, use_frame_id=True)
            database.write_keypoints(number, keypoints)
        for first, second, matches, fundamental in graph.links:
            geometry = pycolmap.TwoViewGeometry(config=_UNCALIBRATED, F=fundamental, inlier_matches=matches)
            database.write_two_view_geometry(first + 1, second + 1, geometry)
