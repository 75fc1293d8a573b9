"""Viewing, selecting and editing."""
