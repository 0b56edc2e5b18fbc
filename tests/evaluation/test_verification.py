from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from sfumato.evaluation.lineup import pick_rates
from sfumato.evaluation.verification import Trials, auc, interval, resampled_people


def world(people_count, photos_each=2, gap=2.0):
    people = np.repeat(range(people_count), photos_each)
    same = people[:, None] == people
    scores = np.random.default_rng(1).normal(size=same.shape) + gap * same
    return scores, people, np.argwhere(np.triu(same, 1))


def test_weighted_auc_with_ties_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, weights = rng.integers(0, 8, 90).astype(float), rng.integers(0, 4, 90).astype(float)
    scores[:30] += 2
    expected = roc_auc_score(np.arange(90) < 30, scores, sample_weight=weights)
    assert auc(scores[:30], scores[30:], weights[:30], weights[30:]) == pytest.approx(expected)


def test_tar_is_the_best_rate_that_keeps_within_the_far():
    scores, people, mates = world(60)
    summary = Trials(scores, people, mates).summary()
    other_photo = ~np.eye(len(people), dtype=bool)
    same = (people[:, None] == people)[other_photo]
    far, tar, _ = roc_curve(same, scores[other_photo], drop_intermediate=False)
    assert summary["impostor_trials"] == 120 * 118
    for limit in (0.01, 0.001):
        assert summary["tar"][str(limit)] == pytest.approx(tar[far <= limit].max())


def test_a_failed_photo_is_a_miss_and_never_an_easy_impostor():
    scores, people, mates = world(10, gap=100)
    scores[1] = np.nan
    summary = Trials(scores, people, mates).summary()
    assert (summary["failed_trials"], summary["impostor_trials"]) == (1, 19 * 18)
    assert summary["tar"]["0.001"] == summary["auc"] == pytest.approx(0.95)
    assert summary["rank_1"] == pytest.approx(0.9)


def test_a_matcher_that_scores_everyone_alike_accepts_nobody():
    scores, people, mates = world(10)
    summary = Trials(np.ones_like(scores), people, mates).summary()
    assert (summary["auc"], summary["tar"]["0.01"], summary["rank_1"]) == (0.5, 0, 0)


def test_intervals_equal_those_from_resampling_the_people_outright():
    scores, people, mates = world(90)
    summary = Trials(scores, people, mates).summary()
    tars, aucs = [], []
    for counts in resampled_people(people):
        photos = np.repeat(range(len(people)), counts.astype(int))
        impostors = scores[np.ix_(photos, photos)][people[photos, None] != people[photos]]
        genuine = scores[photos, photos ^ 1]
        tars.append(np.mean(genuine > np.sort(impostors)[-1 - int(0.01 * len(impostors))]))
        aucs.append(auc(genuine, np.sort(impostors)))
    assert summary["tar_interval"]["0.01"] == pytest.approx(interval(tars))
    assert summary["auc_interval"] == pytest.approx(interval(aucs), abs=0.003)


def test_a_group_is_scored_against_its_own_impostors():
    scores, people, mates = world(10, gap=100)
    alike = people < 4
    scores[np.ix_(alike, alike)] = 100
    trials = Trials(scores, people, mates)
    assert trials.rates(50, alike) == {"auc": 0.5, "tar": 1, "far": 1}
    assert trials.rates(50, ~alike) == {"auc": 1, "tar": 1, "far": 0}


def test_pick_rates_equal_playing_every_line_up():
    scores, people, mates = world(11, gap=1.5)
    expected = []
    for probe, mate in mates:
        others = [scores[probe, 2 * other] for other in range(11) if other != people[probe]]
        expected.append(np.mean([scores[probe, mate] > max(c) for c in combinations(others, 7)]))
    assert 0 < np.mean(expected) < 1
    assert pick_rates(scores, people, mates) == pytest.approx(expected)


@pytest.mark.parametrize(("photos", "lowest"), [(100, 0.001), (460, 0.0001)])
def test_the_lowest_false_accept_rate_is_what_the_pairs_allow(photos, lowest):
    scores = np.random.default_rng(0).random((photos, photos))
    summary = Trials(scores, np.arange(photos) // 2, np.arange(photos).reshape(-1, 2)).summary()
    assert min(map(float, summary["tar"])) == lowest
    assert summary["threshold"][str(lowest)] == pytest.approx(1 - lowest, abs=lowest)


def test_a_search_counts_only_the_right_person_above_what_strangers_reach():
    people = np.arange(12) // 2  # People 0, 2 and 4 are enrolled, by photos 0, 4 and 8.
    scores = np.zeros((12, 12))
    scores[2, 0] = 0.5  # A stranger.
    scores[1, 0], scores[5, 4], scores[9, 8], scores[9, 0] = 0.9, 0.4, 0.7, 0.8
    search = Trials(scores, people, np.arange(12).reshape(-1, 2)).open_search()
    assert (search["gallery"], search["strangers"], search["threshold"]["0.01"]) == (3, 6, 0.5)
    assert search["found"]["0.01"] == pytest.approx(1 / 3)
