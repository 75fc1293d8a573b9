"""The parts of the encoder that can be left out, to measure what each saves. Any choice decodes alike."""

from typing import NamedTuple


class Tools(NamedTuple):
    sensitive_steps: bool = True  # else one step size for each column
    prediction: bool = True  # from neighbours and earlier columns; else one mean
    contexts: bool = True  # else one frequency table for each column and level
    view_metric: bool = True  # judge harmonics from where the cameras are; else from every side
    transform: bool = True  # principal components of the harmonics; else the harmonics themselves
    sh_anchors: bool = True  # harmonics that a group shares
    hyperprior: bool = True  # each group's hints, and how busy its harmonics are
    slabs: bool = True  # of a few lifetimes each; else as long as the range of the time column allows
    components: bool = True  # principal components of travel and turning; else the coefficients themselves
