"""The intervals and the tests of differences: against references, and by their error rates.

A simulation puts its many studies along an axis of the values, so that one call judges them all.
"""

import numpy as np
import pytest
from scipy import special, stats

from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.wording import with_interval
from layerscope.analysis.statistics import (
    PERCENT,
    RATE,
    UNBOUNDED,
    Clusters,
    Scale,
    Side,
    difference_within_keys,
    interval,
    judge_family,
    unpaired_difference,
)

# Each kind of data is made from standard normal values, and has a true mean and a scale.
KINDS = {
    "normal": (lambda z: z, 0, UNBOUNDED),
    "skewed": (np.exp, np.exp(0.5), UNBOUNDED),
    # 75% of these are 100, 12% are 0, and the rest lie evenly between.
    "F1": (lambda z: 100 * np.clip((special.ndtr(z) - 0.12) / 0.13, 0, 1), 81.5, RATE),
    "rare event": (lambda z: 100.0 * (z < special.ndtri(0.05)), 5, RATE),
    "even event": (lambda z: 100.0 * (z < 0), 50, RATE),
}
# The sizes of five passages, and how far the questions of one passage correlate.
PASSAGES = {"single": ([1] * 5, 0), "alike": ([4] * 5, 0.9), "uneven": ([1, 1, 2, 4, 9], 0.7)}
STUDIES, MEASURES = 400, 30


def simulated(rng, kind, sizes, correlation, shape):
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    normal = rng.standard_normal((len(sizes), *shape), np.float32)[clusters]
    if len(clusters) > len(sizes):
        own = rng.standard_normal(normal.shape, np.float32)
        normal = correlation**0.5 * normal + (1 - correlation) ** 0.5 * own
    return Side(KINDS[kind][0](normal), clusters)


def coverage(kind, passages, layout, *, paired=False):
    rng, (_, truth, scale) = np.random.default_rng(0), KINDS[kind]
    sizes, correlation = PASSAGES[layout]
    values, clusters = simulated(rng, kind, sizes * (passages // 5), correlation, [3000])
    if paired:
        # The second run changes a fifth of the answers, and halves their score.
        values = np.where(rng.random(values.shape) < 0.2, -values / 2, 0)
        truth, scale = -truth / 10, scale.of_differences
    found = Clusters(clusters).estimate(values, None, scale)
    assert paired or (found.high > found.low).all()
    return np.mean((found.low <= truth) & (truth <= found.high))


def share_with_a_clear_difference(differences):
    """Holm's correction finds a first difference exactly where Bonferroni's does."""
    return np.mean(differences.p_value().min(axis=1) * MEASURES <= 0.05)


def false_between_groups(kind, first, second, correlation):
    rng, shape = np.random.default_rng(0), [STUDIES, MEASURES]
    sides = [simulated(rng, kind, sizes, correlation, shape) for sizes in (first, second)]
    return share_with_a_clear_difference(unpaired_difference(*sides, KINDS[kind][2]))


def false_within_keys(kind, keys, twins, correlation):
    rng, shape = np.random.default_rng(0), [STUDIES, MEASURES]
    values, clusters = simulated(rng, kind, [1 + twins] * keys, correlation, shape)
    original = np.arange(len(values)) % (1 + twins) == 0
    sides = [Side(values[rows], clusters[rows]) for rows in (original, ~original)]
    own_keys = (sides[0].clusters, sides[1].clusters)
    return share_with_a_clear_difference(difference_within_keys(*sides, own_keys, KINDS[kind][2]))


def found_between_groups(kind):
    rng = np.random.default_rng(0)
    first, second = (simulated(rng, kind, [1] * 20, 0, [2000]) for _ in range(2))
    shifted = Side(second.values - 1.5 * second.values.std(), second.clusters)
    return np.mean(unpaired_difference(first, shifted, KINDS[kind][2]).p_value() * MEASURES <= 0.05)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", PASSAGES)
def test_an_interval_covers_the_true_mean(kind, layout):
    # The manual says that an interval of skewed values covers less.
    least = 0.82 if kind == "skewed" else 0.93
    assert min(coverage(kind, passages, layout) for passages in (10, 20, 50)) >= least


@pytest.mark.parametrize("kind", ["normal", "F1"])
@pytest.mark.parametrize("layout", PASSAGES)
def test_an_interval_covers_the_true_paired_difference(kind, layout):
    assert min(coverage(kind, passages, layout, paired=True) for passages in (10, 20, 50)) >= 0.93


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("first", "second", "correlation"),
    [
        ([4] * 40, [1] * 10, 0),
        ([4] * 40, [1] * 10, 0.9),
        ([1] * 60, [1] * 10, 0),
        ([1] * 60, [4] * 10, 1),
        ([1] * 20, [1] * 20, 0),
    ],
)
def test_groups_that_mean_nothing_seldom_differ_clearly(kind, first, second, correlation):
    assert false_between_groups(kind, first, second, correlation) <= 0.07


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("keys", "twins", "correlation"), [(10, 1, 0.7), (20, 4, 0)])
def test_twins_that_mean_nothing_seldom_differ_clearly(kind, keys, twins, correlation):
    assert false_within_keys(kind, keys, twins, correlation) <= 0.07


@pytest.mark.parametrize("kind", ["normal", "skewed", "F1"])
def test_a_shift_of_one_and_a_half_deviations_is_mostly_found(kind):
    assert found_between_groups(kind) >= 0.7


def test_single_questions_get_the_t_interval_and_the_t_tests():
    rng, names = np.random.default_rng(0), np.arange(12)
    first = rng.normal(size=12)
    second = rng.permutation(first) + 0.8
    ours, theirs = Clusters(names).estimate(first), stats.ttest_1samp(first, 0)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval())
    sides = Side(first, names), Side(second, names)
    for ours, theirs in [
        (unpaired_difference(*sides), stats.ttest_ind(second, first, equal_var=False)),
        (difference_within_keys(*sides, (names, names)), stats.ttest_rel(second, first)),
    ]:
        assert ours.p_value() == pytest.approx(theirs.pvalue)
        assert ours.estimate().low == pytest.approx(theirs.confidence_interval().low)


def test_the_jackknife_leaves_out_one_passage_at_a_time_and_skips_what_is_missing():
    rng = np.random.default_rng(0)
    names, values, where = rng.integers(8, size=40), rng.normal(size=(40, 2, 3)), np.arange(40) > 5
    values[rng.random(values.shape) < 0.2] = np.nan
    slow = [np.nanmean(values[where & (names != name)], axis=0) for name in range(-1, 8)]
    np.testing.assert_allclose(Clusters(names).jackknife(values, where), slow)


def test_copies_of_a_question_on_its_passage_do_not_narrow_the_interval():
    values = np.random.default_rng(0).uniform(0, 100, 20)
    once = Clusters(np.arange(20)).estimate(values, None, RATE)
    copied = Clusters(np.tile(np.arange(20), 9)).estimate(np.tile(values, 9), None, RATE)
    assert vars(copied) == pytest.approx(vars(once))


def test_a_function_of_means_is_covered_too():
    values = 3 + np.random.default_rng(0).normal(size=(20, 2, 3000))
    means = Clusters(np.arange(20)).jackknife(values)
    ratio = interval(means[:, 0] / means[:, 1], 20)
    assert 0.93 <= np.mean((ratio.low <= 1) & (ratio.high >= 1)) <= 0.97


def test_several_seeds_bring_in_the_variance_of_training():
    rng, clusters, covered = np.random.default_rng(0), Clusters(np.arange(30)), 0
    for _ in range(400):
        values = rng.normal(size=(30, 1)) + rng.normal(size=(30, 3)) + 0.2 * rng.normal(size=3)
        found = clusters.estimate_over_seeds(values)
        covered += found.low <= 0 <= found.high
    assert covered / 400 >= 0.93


def test_fewer_than_five_passages_give_a_mean_without_an_interval():
    clusters, values = Clusters(np.arange(20) // 4), np.full(20, 100.0)
    assert with_interval(clusters.estimate(values, np.arange(20) < 16, RATE), 1) == "100.0"
    assert with_interval(clusters.estimate(values, None, RATE), 1) == "100.0 [50.8, 100.0]"
    assert with_interval(clusters.estimate(values, values < 0, RATE), 1) == "n/a"


@pytest.mark.parametrize("scale", [RATE, PERCENT, Scale(0, 12)])
def test_bounded_values_that_all_agree_still_get_a_width(scale):
    found = Clusters(np.arange(30)).estimate(np.zeros(30), None, scale)
    assert found.low == found.mean == 0 < found.high


def test_holms_correction_runs_over_all_cells_of_a_family_that_can_be_tested():
    rng, clusters = np.random.default_rng(0), Clusters(np.arange(15))
    values = rng.normal(size=(15, 4)) + np.array([2, 0.9, 0.7, 0])
    family = [clusters.mean(values[:, :3]), clusters.mean(values[:, 3])]
    several, single, small = judge_family([*family, clusters.mean(values[:, 0], np.arange(15) < 9)])
    raw = stats.ttest_1samp(values, 0).pvalue
    slow = [min(1, max(q * (raw >= q).sum() for q in raw[raw <= p])) for p in raw]
    assert [*several.p, single.p] == pytest.approx(slow)
    assert several.cell(0).clear and not single.clear
    assert small.low > 0 and np.isnan(small.p) and not small.clear


def test_a_difference_that_rounding_could_cause_is_not_clear():
    [found] = judge_family([Clusters(np.arange(30)).mean(np.linspace(1e-6, 2e-6, 30))])
    assert not found.clear


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        ((3.14, 2, 4.2), "3.1 [2.0, 4.2]"),
        ((0.012, 0.008, 0.016), "0.01 [0.01, 0.02]"),
        ((99.99, 99.98, 100), "99.99 [99.98, 100.00]"),
        ((-0.3, -0.58, -0.02), "-0.30 [-0.58, -0.02]"),
        ((0.3, 0, 0.6), "0.3 [0.0, 0.6]"),
        ((1, 1 - 1e-9, 1), "1.0"),
    ],
)
def test_rounding_neither_closes_an_interval_nor_moves_it_onto_zero(estimate, text):
    assert with_interval(Estimate(*estimate), 1) == text
