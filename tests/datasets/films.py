"""Writes small captures of a moving scene, with none of the code under test.

A picture's colour tells its camera and its frame, and a white dot marks where POINT is seen.
"""

import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from mottle.datasets.photos import load_photos
from tests.datasets.captures import HEIGHT, WIDTH, project

FOCAL = 60.0
POINT = np.array([0.3, -0.2, 0.25])
LEVEL = 8  # of colour, from one camera or frame to the next; a video's error is under half of it


def pose(camera):
    """The rotation from the world to OpenCV's axes, and the position. No two axes or cameras are alike."""
    turn = Rotation.from_euler(
        "xyz", [100 - 3 * camera, 5 + 2 * camera, 25 * camera], degrees=True
    ).as_matrix()
    return turn.T, turn @ [0.1 * camera, 0.2, -4]


def pixel(camera):
    rotation, position = pose(camera)
    x, y, z = rotation @ (POINT - position)
    return np.array([FOCAL * x / z + WIDTH / 2, FOCAL * y / z + HEIGHT / 2])


def picture(camera, frame):
    pixels = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    pixels[:] = [16 + LEVEL * digit for digit in (camera, frame % 16, frame // 16)]
    x, y = np.rint(pixel(camera)).astype(int)
    pixels[y - 2 : y + 2, x - 2 : x + 2] = 255
    return Image.fromarray(pixels)


def shown(views):
    """The camera and the frame that each view's pixels show."""
    found = []
    for camera, pixels in load_photos(views, max_size=None, background=(0, 0, 0)):
        number, low, high = np.rint((np.median(pixels, axis=(0, 1)) - 16) / LEVEL).astype(int).tolist()
        found.append((number, 16 * high + low))
        dot = np.argwhere(pixels.mean(axis=2) > 190).mean(axis=0)[::-1] + 0.5
        assert np.abs(dot - pixel(number)).max() < 1, (camera, number)
    return found


def check_poses(views, cameras, point=POINT):
    for view, camera in zip(views, cameras, strict=True):
        np.testing.assert_allclose(project(view.camera, point), pixel(camera), atol=1e-6)


def times_of(views):
    return [view.camera.time for view in views]


def save(path, camera, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(camera, frame).save(path, quality=95)


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def write_video(path, camera, frames, *, rate=30, codec="libx264", keys=8, start=0, muxing=None):
    """With a key frame every `keys` frames, and others stored out of order if the codec can."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"g": str(keys)} | {
        "libx264": {"qp": "4", "bf": "2", "b_strategy": "0", "sc_threshold": "0", "preset": "veryfast"},
        "libx265": {"x265-params": f"qp=4:keyint={keys}:scenecut=0:b-adapt=0:log-level=none:pools=none"},
        "libvpx-vp9": {"lossless": "1", "deadline": "realtime"},
    }.get(codec, {"qmin": "1", "qmax": "1", "bf": "2"})
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, Fraction(rate), options)
        stream.width, stream.height = WIDTH, HEIGHT
        for number in range(frames):
            frame = av.VideoFrame.from_image(picture(camera, number))
            frame.pts, frame.time_base = start + number, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_multiview(root, lengths=(5, 5, 5), names=None, **options):
    """Calibrated at twice the videos' size."""
    rows = []
    for camera, frames in enumerate(lengths):
        write_video(root / (names[camera] if names else f"cam{camera:02}.mp4"), camera, frames, **options)
        (right, down, forward), position = pose(camera)
        matrix = np.column_stack([down, right, -forward, position, [2 * HEIGHT, 2 * WIDTH, 2 * FOCAL]])
        rows.append([*matrix.ravel(), 2 + camera, 9 + camera])
    np.save(root / "poses_bounds.npy", rows)
    return root


def write_panoptic(root, frames=(0, 1, 2), train=(1, 2, 3), test=(0,)):
    def w2c(camera):
        rotation, position = pose(camera)
        return [*np.column_stack([rotation, -rotation @ position]).tolist(), [0, 0, 0, 1]]

    k = [[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]]
    for part, cameras in (("train", train), ("test", test)):
        names = [[f"{camera}/{frame:06}.jpg" for camera in cameras] for frame in frames]
        for frame, row in zip(frames, names, strict=True):
            for camera, name in zip(cameras, row, strict=True):
                save(root / "ims" / name, camera, frame)
        row = {"k": [k] * len(cameras), "w2c": [w2c(camera) for camera in cameras], "cam_id": list(cameras)}
        tables = {key: [value] * len(frames) for key, value in row.items()}
        (root / f"{part}_meta.json").write_text(json.dumps({"w": WIDTH, "h": HEIGHT, "fn": names, **tables}))
    return root


def write_dnerf(root, train=((0, 0.0), (1, 0.5), (2, 1.0)), test=((3, 0.25),), fields=lambda camera: {}):
    """Each part is pairs of a camera and a time. A photo's frame is its place in its part."""
    for part, shots in (("train", train), ("test", test)):
        frames = []
        for number, (camera, time) in enumerate(shots):
            save(root / part / f"r_{number:03}.png", camera, number)
            (right, down, forward), position = pose(camera)
            matrix = [*np.column_stack([right, -down, -forward, position]).tolist(), [0, 0, 0, 1]]
            frames.append(
                {"file_path": f"./{part}/r_{number:03}", "time": time, "transform_matrix": matrix}
                | fields(camera)
            )
        document = {"camera_angle_x": 2 * np.arctan(WIDTH / 2 / FOCAL), "frames": frames}
        (root / f"transforms_{part}.json").write_text(json.dumps(document))
    return root


CENTER, SCALE = np.array([1.0, -2.0, 0.5]), 0.5


def write_nerfies(root, count=6, held=(1, 3), **lens):
    """One moving camera, which is at place i for frame i, calibrated at twice the photos' size."""
    ids = [f"{frame:06}" for frame in range(count)]
    (root / "camera").mkdir(parents=True)
    for frame, name in enumerate(ids):
        save(root / "rgb/2x" / f"{name}.png", frame, frame)
        rotation, position = pose(frame)
        camera = {"orientation": rotation.tolist(), "position": position.tolist(), "focal_length": 2 * FOCAL}
        camera |= {"principal_point": [WIDTH, HEIGHT], "image_size": [2 * WIDTH, 2 * HEIGHT], "skew": 0.0}
        camera |= {"pixel_aspect_ratio": 1.0, "radial_distortion": [0] * 3, "tangential_distortion": [0] * 2}
        (root / "camera" / f"{name}.json").write_text(json.dumps(camera | lens))
    val = [ids[frame] for frame in held]
    documents = {
        "dataset": {"ids": ids, "train_ids": [name for name in ids if name not in val], "val_ids": val},
        "metadata": {name: {"warp_id": frame, "camera_id": 0} for frame, name in enumerate(ids)},
        "scene": {"center": CENTER.tolist(), "scale": SCALE, "near": 0.5, "far": 3.0},
    }
    for name, document in documents.items():
        (root / f"{name}.json").write_text(json.dumps(document))
    np.save(root / "points.npy", POINT[None])
    return root
