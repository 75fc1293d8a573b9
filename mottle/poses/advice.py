"""Says what the solver found, and what to change when that is little."""

from mottle.datasets.notes import counted, listed
from mottle.poses.job import Outcome, Picture

FEW = 0.8  # below this share of registered pictures, advice is given

_WALK = "Walk around or past the subject instead of turning on the spot."


def why_unsolved(outcome: Outcome, pictures: list[Picture]) -> str:
    if outcome.pan:
        return (
            "it is a pan with no parallax. The camera turned or stood still but did not travel, "
            f"so nothing shows depth. {_WALK}"
        )
    return " ".join(
        [
            f"no three of its {len(pictures):,} pictures fit together.",
            *_unusable(outcome),
            _remedy(outcome, pictures),
        ]
    )


def findings(outcome: Outcome, pictures: list[Picture]) -> list[str]:
    notes = [
        f"Matched {counted(outcome.pairs, 'pair')}; the {outcome.mapper} mapper found "
        f"{counted(outcome.points, 'point')} with a mean error of {outcome.error_px:.2f} px.",
        *outcome.notes,
        *_unusable(outcome),
    ]
    registered = set(outcome.registered)
    if left := [picture.name for picture in pictures if picture.name not in registered]:
        notes.append(f"Left out: {listed(left, 5)}.")
    if outcome.other_models:
        notes.append(
            f"Groups of {listed([str(size) for size in outcome.other_models])} of those fit each other but "
            "not the rest. Add pictures that lead from one group to the next."
        )
    if outcome.pan:
        notes.append(f"This is nearly a pan, with little parallax, so depths are unreliable. {_WALK}")
    if len(registered) < FEW * len(pictures):
        notes.append(f"Few registered, so the scene will have gaps. {_remedy(outcome, pictures)}")
    return notes


def _unusable(outcome: Outcome) -> list[str]:
    kinds = {"Too blurred, dark or plain to match": outcome.featureless, "Damaged": outcome.unreadable}
    return [f"{kind}: {listed(names)}." for kind, names in kinds.items() if names]


def _remedy(outcome: Outcome, pictures: list[Picture]) -> str:
    if 2 * len(outcome.featureless) > len(pictures) - len(outcome.registered):
        return (
            "Use more light and a steadier camera, and keep something textured in view, such as a newspaper."
        )
    if frames := sum(picture.clip is not None for picture in pictures):
        return (
            f"Try more frames (--frames {2 * frames}), or film again: move slowly around the subject, "
            "without zooming or quick turns."
        )
    return (
        "Take more photos, at most 15 degrees apart around the subject, so that each overlaps the next by "
        "two thirds; keep the subject and the light still."
    )
