import numpy as np
import pytest
import torch

from mottle.poses.job import SourceImage
from mottle.poses.pairing import bridging_pairs, choose_pairs, rescuing_pairs, strengthening_pairs
from mottle.poses.signatures import likeness


def pictures(clips):
    return [SourceImage(str(index), "", 4, 3, "", clip=clip) for index, clip in enumerate(clips)]


def looks(angles):
    return np.cos(np.subtract.outer(angles, angles))


def nowhere(count):
    return np.full((count, 3), np.nan)


def test_a_small_set_is_matched_exhaustively():
    assert len(choose_pairs(pictures([None] * 30), looks(np.arange(30)), nowhere(30))) == 30 * 29 // 2


@pytest.mark.parametrize("clip", [None, 0])
@pytest.mark.parametrize("count", [50, 300, 2000])
def test_a_large_set_has_a_bounded_number_of_pairs_for_each_picture(clip, count):
    pairs = choose_pairs(pictures([clip] * count), looks(np.arange(count)), nowhere(count))
    assert count <= len(pairs) <= 14 * count
    assert all(0 <= first < second < count for first, second in pairs)


def test_frames_are_chained_and_an_orbit_is_closed():
    pairs = choose_pairs(pictures([0] * 100), looks(np.arange(100) * 2 * np.pi / 100), nowhere(100))
    assert {(index, index + 1) for index in range(99)} | {(0, 99)} <= set(pairs)


def test_clips_are_matched_where_they_look_alike():
    angles = np.concatenate([np.linspace(0, 1, 30), np.linspace(1.5, 0.5, 30)])
    assert (15, 59) in choose_pairs(pictures([0] * 30 + [1] * 30), looks(angles), nowhere(60))


def test_gps_finds_neighbours_that_neither_order_nor_looks_would():
    random = np.random.default_rng(0)
    places = random.permutation([(x, y, 0.0) for x in range(15) for y in range(15)])
    pairs = set(choose_pairs(pictures([None] * 225), looks(random.uniform(0, 6, 225)), places))
    adjacent = np.argwhere(np.triu(np.linalg.norm(places[:, None] - places, axis=2) == 1))
    assert set(map(tuple, adjacent.tolist())) <= pairs


def test_only_groups_that_are_cut_off_get_more_pairs():
    chain, alike = [(index, index + 1) for index in range(59)], looks(np.linspace(0, 1, 60))
    assert bridging_pairs(alike, chain, chain) == []
    bridges = bridging_pairs(alike, chain[:39] + chain[40:], chain)
    assert (38, 40) in bridges and (39, 40) not in bridges
    assert all(first < 40 <= second for first, second in bridges)


def test_only_a_weak_link_gets_more_pairs():
    linked, alike = {(index, index + 1): 500 for index in range(59)}, looks(np.linspace(0, 1, 60))
    assert strengthening_pairs(alike, linked) == []
    more = strengthening_pairs(alike, linked | {(39, 40): 30})
    assert (37, 42) in more and all(first < 40 <= second for first, second in more)


def test_a_picture_that_was_left_out_is_paired_with_placed_ones():
    pairs = rescuing_pairs(looks(np.linspace(0, 1, 60)), {}, ~np.isin(np.arange(60), [20, 21]))
    assert {(19, 20), (20, 22), (19, 21)} <= set(pairs)
    assert all((first in (20, 21)) != (second in (20, 21)) for first, second in pairs)


def test_pictures_that_share_features_have_like_signatures():
    random = np.random.default_rng(0)
    world = random.integers(0, 128, (3000, 128), np.uint8)
    seen = [world[100 * index : 100 * index + 300] for index in range(20)] + [world[:0]]
    found = likeness(torch.from_numpy(np.vstack(seen)), np.cumsum([0, *map(len, seen)]), seed=0)
    assert (abs((found - np.eye(21))[:20].argmax(axis=1) - np.arange(20)) == 1).all()
    assert not found[20].any()
