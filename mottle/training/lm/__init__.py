"""Levenberg-Marquardt: a second `Step`, which finishes or refines a static scene."""
