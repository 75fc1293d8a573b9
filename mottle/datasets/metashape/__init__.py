"""The XML file of Metashape's "Export Cameras"."""
