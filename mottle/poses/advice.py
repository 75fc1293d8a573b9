"""Says what the solver found, and what to change when that is little."""

from mottle.datasets.notes import counted, listed
from mottle.poses.checking import TRUSTED_AGREEMENT
from mottle.poses.job import MAX_PICTURES, SolveSummary, SourceImage

FEW = 0.8  # below this share of registered pictures, advice is given

_WALK = "Walk around or past the subject instead of turning on the spot."


def why_unsolved(outcome: SolveSummary, pictures: list[SourceImage]) -> str:
    if outcome.stood_still:
        return (
            "the camera stood still, since most of what it shows stays put, so nothing shows depth. Walk around "
            "or past the subject. If that turned on a turntable, mask the backdrop."
        )
    if outcome.pan:
        return (
            "it is a pan with no parallax. The camera turned or stood still but did not travel, "
            f"so nothing shows depth. {_WALK}"
        )
    return " ".join(
        [
            f"no three of its {len(pictures):,} pictures fit together."
            if pictures[2:]
            else "its two pictures do not fit together.",
            *_unusable(outcome),
            _remedy(outcome, pictures),
        ]
    )


def findings(outcome: SolveSummary, pictures: list[SourceImage]) -> list[str]:
    notes = [
        f"Matched {counted(outcome.pairs, 'pair')}; the {outcome.mapper} mapper found "
        f"{counted(outcome.points, 'point')} with a mean error of {outcome.error_px:.2f} px.",
        *_doubts(outcome),
        *outcome.notes,
        *_unusable(outcome),
    ]
    for count, kind in ((outcome.fisheyes, "fisheye"), (outcome.panoramas, "360")):
        if count:
            notes.append(
                f"Solved {counted(count, 'picture')} through a {kind} lens; --lens sets another kind."
            )
    if outcome.fixed_parts:
        notes.append(
            "Part of the view stays put while the rest moves, as a watermark or a turntable's backdrop does. "
            "The cameras follow what moves. Mask that part, or training will smear it over the scene."
        )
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


def _doubts(outcome: SolveSummary) -> list[str]:
    causes = "Look-alike places and moving things cause that; try without the pictures that show them."
    if outcome.torn:
        return [
            f"Check these poses: the cameras of {listed(outcome.torn)} contradict the pictures that they share "
            f"most with, so they, or a whole part of the scene, are misplaced. {causes}"
        ]
    if outcome.agreement < TRUSTED_AGREEMENT:
        return [
            f"The cameras agree with only {outcome.agreement:.0%} of the well-matched pairs, so some may be "
            f"misplaced. {causes}"
        ]
    return []


def _unusable(outcome: SolveSummary) -> list[str]:
    kinds = {"Too blurred, dark or plain to match": outcome.featureless, "Damaged": outcome.unreadable}
    return [f"{kind}: {listed(names)}." for kind, names in kinds.items() if names]


def _remedy(outcome: SolveSummary, pictures: list[SourceImage]) -> str:
    if 2 * len(outcome.featureless) > len(pictures) - len(outcome.registered):
        return (
            "Use more light and a steadier camera, and keep something textured in view, such as a newspaper."
        )
    if frames := sum(picture.clip is not None for picture in pictures):
        more = min(2 * frames, sum({each.clip: each.clip_length for each in pictures}.values()), MAX_PICTURES)
        start = f"Try more frames (--frames {more}), or film" if more > frames else "Film"
        return f"{start} again: move slowly around the subject, without zooming or quick turns."
    return (
        "Take more photos, at most 15 degrees apart around the subject, so that each overlaps the next by "
        "two thirds; keep the subject and the light still."
    )
