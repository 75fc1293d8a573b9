"""Orthophotos and height maps, as GeoTIFF."""
