from mottle.datasets.color.tones import HLG, PQ, tone_map

__all__ = ["HLG", "PQ", "tone_map"]
