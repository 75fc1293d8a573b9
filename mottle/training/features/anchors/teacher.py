"""The teacher of Momentum-GS (Fan et al. 2025): a slowly updated copy of the anchors' network, for a paged run.

The network sees one part of the scene at a time, and what it learns there also changes the anchors that wait in host
memory. A loss holds its outputs near the teacher's, which remembers the parts that came before.
"""

import torch
from torch import Tensor

from mottle.scene.anchors import SIZES, Network
from mottle.training.features.anchors.network import network_of

MOMENTUM = 0.99
_MOST_COMPARED = 4_096  # anchors in a step


def disagreement(features: Tensor, student: Tensor, teacher: Tensor) -> Tensor:
    """The mean squared difference in each decoded column, summed. Only the `student` weights get a gradient."""
    sample = features.detach()[:: 1 + len(features) // _MOST_COMPARED]
    difference = _outputs(network_of(student), sample) - _outputs(network_of(teacher), sample)
    return torch.stack([part.mean() for part in difference.square().split_with_sizes(SIZES, dim=1)]).sum()


def follow(teacher: Tensor, student: Tensor, succeeded: Tensor) -> None:
    teacher.lerp_(student.detach(), (1 - MOMENTUM) * succeeded.to(teacher.dtype))


def _outputs(network: Network, features: Tensor) -> Tensor:
    return network.last_inputs(features) @ network.last
