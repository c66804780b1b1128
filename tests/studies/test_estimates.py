import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError
from stratype.studies.estimates import geometric_mean, group_means, mean_of, paired_difference, share_of


@pytest.mark.parametrize(("groups", "tabled"), [(2, 12.706), (3, 4.303), (5, 2.776), (15, 2.145), (121, 1.980)])
def test_intervals_agree_with_students_table(groups, tabled):
    estimate = mean_of(dict(enumerate(range(groups))))
    assert (estimate.interval[1] - estimate.mean) / estimate.error == pytest.approx(tabled, abs=2e-3)


def test_more_pictures_of_the_same_subjects_do_not_narrow_the_interval():
    scores = [("mug", 0.25), ("mug", 0.75), ("cat", 1.0)]
    assert mean_of(group_means(scores * 50)) == mean_of(group_means(scores))
    assert (mean_of(group_means(scores)).mean, mean_of(group_means(scores)).error) == pytest.approx((0.75, 0.25))


def test_a_share_has_wilsons_interval():
    assert share_of(dict(enumerate([1] * 8 + [0] * 2))).interval == pytest.approx((0.490, 0.943), abs=1e-3)
    assert share_of(dict.fromkeys(range(20), 1)).interval == pytest.approx((0.839, 1), abs=1e-3)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_a_shares_interval_holds_it_and_stays_within_0_and_1(values):
    estimate = share_of(dict(enumerate(values)))
    assert 0 <= estimate.interval[0] <= estimate.mean + 1e-9
    assert estimate.mean - 1e-9 <= estimate.interval[1] <= 1


def test_a_gain_pairs_the_groups_that_both_sides_have():
    estimate = paired_difference({"a": 1.1, "b": 5.1, "c": 9}, {"b": 5, "a": 1})
    assert (*estimate.interval, estimate.groups) == pytest.approx((0.1, 0.1, 2))


def test_a_factor_treats_a_ratio_and_its_inverse_alike():
    estimate = geometric_mean(mean_of({"a": math.log(8), "b": math.log(1 / 8), "c": 0}))
    assert (estimate.mean, math.prod(estimate.interval)) == pytest.approx((1, 1))


def test_one_group_has_no_interval_and_none_has_no_mean():
    assert mean_of({"a": 0.5}).interval is None
    with pytest.raises(StratypeError, match="blanked"):
        mean_of({})
