"""Writes a map's tiles as GeoTIFF files, through rasterio."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mottle.errors import InputError, MottleError
from mottle.export.maps.drawing import Tile
from mottle.export.maps.planning import MapPlan
from mottle.files import MARK, replacing
from mottle.scene.georeference import map_system

NO_HEIGHT = -9999.0
_BLOCK = 256
_LAYOUT = {"driver": "GTiff", "tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK}
_LAYOUT |= {"compress": "deflate", "bigtiff": "if_safer"}
_COLOR = {"count": 4, "dtype": "uint8", "predictor": 2, "photometric": "rgb", "alpha": "yes"}
_HEIGHTS = {"count": 1, "dtype": "float32", "predictor": 3, "nodata": NO_HEIGHT}
_CACHE_BYTES = 256 << 20  # GDAL would take a twentieth of the machine's memory


def import_rasterio() -> Any:
    try:
        import rasterio
    except ImportError as error:
        raise MottleError(
            'Maps need rasterio. Install it with `pip install "mottle[maps]"`, or in a clone of Mottle with '
            '`pip install ".[maps]"`.'
        ) from error
    return rasterio


def write_geotiffs(plan: MapPlan, tiles: Iterable[Tile], photo: Path, heights: Path | None) -> float:
    """The orthophoto, and the height map if it has a path. Neither appears unless both are whole.

    Returns the share of the pixels that have data.
    """
    rasterio, grid, known = import_rasterio(), plan.grid, 0
    place = {
        "width": grid.width,
        "height": grid.height,
        "crs": plan.frame.crs and map_system(plan.frame.crs).to_wkt(),
        "transform": rasterio.Affine(grid.pixel, 0, grid.west, 0, -grid.pixel, grid.north),
    }
    kinds = {photo: _COLOR} | ({heights: _HEIGHTS} if heights else {})
    with ExitStack() as stack:
        # GDAL would put what GeoTIFF cannot hold in a second file, which the rename would leave behind.
        stack.enter_context(rasterio.Env(GDAL_PAM_ENABLED=False, GDAL_CACHEMAX=_CACHE_BYTES))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter(
            "ignore", rasterio.errors.NotGeoreferencedWarning
        )  # said of pixels of exactly 1
        paths = [stack.enter_context(replacing(path)).absolute() for path in kinds]
        try:
            with ExitStack() as opened:
                files = [
                    opened.enter_context(rasterio.open(path, "w", **_LAYOUT, **place, **kind))
                    for path, kind in zip(paths, kinds.values(), strict=True)
                ]
                for file in files:
                    file.update_tags(TIFFTAG_IMAGEDESCRIPTION=MARK)
                for tile in tiles:
                    bands = tile.color.transpose(2, 0, 1), np.nan_to_num(tile.heights, nan=NO_HEIGHT)[None]
                    for file, values in zip(files, bands, strict=False):
                        file.write(values, window=rasterio.windows.Window(*tile.window))
                    known += int(np.count_nonzero(tile.color[..., 3]))
            if not known:
                raise InputError("Nothing that its photos show is solid from above. Train it for longer.")
            for path in paths:
                _finish(rasterio, path, has_system=bool(plan.frame.crs))
        except (rasterio.errors.RasterioError, rasterio._err.CPLE_BaseError) as error:
            raise OSError(str(error.__cause__ or error)) from error
    return known / (grid.width * grid.height)


def _finish(rasterio: Any, path: Path, *, has_system: bool) -> None:
    """Add overviews, and read the file back, since GDAL does not report a write that fails as it closes a file."""
    with rasterio.open(path, "r+") as file:
        if has_system and not file.crs:
            raise InputError(
                "GeoTIFF cannot name this coordinate system. Choose another --crs, or leave it out."
            )
        factors = [2**level for level in range(1, ((max(file.shape) - 1) // _BLOCK).bit_length() + 1)]
        if factors:
            file.build_overviews(factors, rasterio.enums.Resampling.average)
    for level in (None, *range(len(factors))):
        with rasterio.open(path, **({} if level is None else {"overview_level": level})) as file:
            for _, window in file.block_windows(1):
                file.read(1, window=window)
