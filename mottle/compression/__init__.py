"""Scenes as small files."""
