"""Optional packages, which CI must have."""

import os
import sys

import pytest

from mottle import MottleError
from mottle.export.maps.geotiff import import_rasterio
from mottle.meshing.texturing import import_xatlas
from mottle.scene.open3d_extra import import_open3d


def open3d_or_skip():
    try:
        return import_open3d("This test")
    except MottleError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def xatlas_or_skip():
    try:
        return import_xatlas()
    except MottleError as error:
        has_wheels = sys.version_info < (3, 14)
        (pytest.fail if os.environ.get("CI") and has_wheels else pytest.skip)(str(error))


def rasterio_or_skip():
    try:
        return import_rasterio()
    except MottleError as error:
        if os.environ.get("CI"):
            pytest.fail(str(error))
        pytest.skip(str(error), allow_module_level=True)
