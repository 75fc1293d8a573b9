"""Turns HDR pictures (BT.2100 HLG or PQ) into sRGB, by one fixed curve so that all frames agree."""

from functools import cache

import numpy as np

from mottle.datasets.color.spaces import BT709, BT2020, HLG, PQ, Primaries, RgbSpace

WHITE_NITS = 203.0  # of a sheet of paper, by BT.2408
HLG_PEAK_NITS, HLG_GAMMA = 1000.0, 1.2
KNEE = 0.5  # light below this share of white is kept as it is; all above it shares the remaining range
_STRIP = 64  # rows at a time, so that the floats of an 8K frame never exist all at once

_LUMA_2020 = np.array([0.2627, 0.6780, 0.0593], np.float32)


def tone_map(signal: np.ndarray, transfer: int, *, primaries: Primaries = BT2020) -> np.ndarray:
    """uint8 sRGB [H, W, 3] from full-range uint16 R'G'B'."""
    result = np.empty(signal.shape, np.uint8)
    to_srgb = np.linalg.solve(RgbSpace("", BT709).to_xyz(), RgbSpace("", primaries).to_xyz()).astype(
        np.float32
    )
    for top in range(0, len(signal), _STRIP):
        light = _light_table(transfer)[signal[top : top + _STRIP]]
        if transfer == HLG:  # from the scene's light to a display's
            light *= (HLG_PEAK_NITS / WHITE_NITS * (light @ _LUMA_2020) ** (HLG_GAMMA - 1))[..., None]
        light = (light @ to_srgb.T).clip(0)
        # All channels shrink as the brightest does, which keeps the hue.
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2].clip(KNEE))
        excess = peak - KNEE
        light *= ((KNEE + excess / (1 + excess / (1 - KNEE))) / peak)[..., None]
        result[top : top + _STRIP] = _srgb_table()[(light * 65535 + 0.5).astype(np.uint16)]
    return result


@cache
def _light_table(transfer: int) -> np.ndarray:
    """By signal: PQ's light relative to white, or HLG's scene light in 0..1."""
    signal = np.linspace(0, 1, 65536)
    if transfer == PQ:
        root = signal ** (32 / 2523)
        share = ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
        return (share * 10000 / WHITE_NITS).astype(np.float32)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)


@cache
def _srgb_table() -> np.ndarray:
    light = np.linspace(0, 1, 65536)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)
