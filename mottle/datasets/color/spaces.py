"""RGB colour spaces that files name by number instead of carrying a profile, and an ICC profile for each."""

import struct
from dataclasses import dataclass

import numpy as np

PQ, HLG = 16, 18  # transfer characteristics, as H.273 numbers them

Primaries = tuple[float, ...]  # x and y of red, green, blue and white

_D65 = (0.3127, 0.3290)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_SMPTE_C = (0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
BT709: Primaries = (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *_D65)
BT2020: Primaries = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65)
_PRIMARIES: dict[int, tuple[str, Primaries]] = {  # by H.273's numbers
    4: ("NTSC", (0.670, 0.330, 0.210, 0.710, 0.140, 0.080, 0.310, 0.316)),
    5: ("PAL", (0.640, 0.330, 0.290, 0.600, 0.150, 0.060, *_D65)),
    6: ("SMPTE C", (*_SMPTE_C, *_D65)),
    7: ("SMPTE C", (*_SMPTE_C, *_D65)),
    9: ("BT.2020", BT2020),
    11: ("DCI-P3", (*_P3, 0.314, 0.351)),
    12: ("Display P3", (*_P3, *_D65)),
    22: ("EBU 3213", (0.630, 0.340, 0.295, 0.605, 0.155, 0.077, *_D65)),
}
# Any other SDR curve, BT.709's above all, is shown on a computer as if it were sRGB's.
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
_D50 = np.array([0.9642, 1.0, 0.8249])  # the white of every ICC profile
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


@dataclass(frozen=True)
class RgbSpace:
    name: str
    primaries: Primaries = BT709
    gamma: float | None = None  # None for the curve of sRGB
    hdr: int | None = None  # PQ or HLG, in place of that curve

    @staticmethod
    def coded(primaries: int, transfer: int) -> "RgbSpace":
        """By the code points of H.273, which video, HEIC, AVIF and PNG share. Unknown ones mean what is usual."""
        hdr = transfer if transfer in (PQ, HLG) else None
        usual = _PRIMARIES[9] if hdr and primaries != 1 else ("BT.709", BT709)
        name, corners = _PRIMARIES.get(primaries, usual)
        gamma = _GAMMAS.get(transfer)
        return RgbSpace(name + " HDR" * bool(hdr) + f" with gamma {gamma}" * bool(gamma), corners, gamma, hdr)

    def to_xyz(self) -> np.ndarray:
        """[3, 3] from linear light, with its white adapted to D50."""
        x, y = np.reshape(self.primaries, (4, 2)).T
        corners = np.array([x, y, 1 - x - y])
        white = corners[:, 3] / y[3]
        adapt = np.linalg.solve(_BRADFORD, _BRADFORD * (_BRADFORD @ _D50 / (_BRADFORD @ white))[:, None])
        return adapt @ (corners[:, :3] * np.linalg.solve(corners[:, :3], white))

    def profile(self) -> bytes:
        """The least ICC profile that describes it: three colourants and their curve."""
        kind, parameters = (3, _SRGB_CURVE) if self.gamma is None else (0, (self.gamma,))
        curve = struct.pack(">4s4xH2x", b"para", kind) + _fixed(parameters)
        colorants = zip((b"rXYZ", b"gXYZ", b"bXYZ", b"wtpt"), [*self.to_xyz().T, _D50], strict=True)
        tags = {name: b"XYZ \0\0\0\0" + _fixed(xyz) for name, xyz in colorants}
        tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
        table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
        for name, data in tags.items():
            table, end = table + struct.pack(">4sII", name, end, len(data)), end + len(data)
        header = struct.pack(">I4xB3x12s12x4s28x12s48x", end, 4, b"mntrRGB XYZ ", b"acsp", _fixed(_D50))
        return header + table + b"".join(tags.values())


ADOBE_RGB = RgbSpace("Adobe RGB", (0.640, 0.330, 0.210, 0.710, 0.150, 0.060, *_D65), 563 / 256)


def _fixed(values: tuple[float, ...] | np.ndarray) -> bytes:
    return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()
