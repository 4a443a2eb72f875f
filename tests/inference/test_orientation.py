"""The orientation of a null that is a union, against a search over all orientations."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uproctest.inference import orientation


def draw_cells(seed, count=30):
    rng = np.random.default_rng(seed)
    low = rng.integers(10, size=(count, 1))
    cells = SimpleNamespace(
        level=np.full(count, np.nan),
        low=low,
        high=low + rng.integers(1, 4, (count, 1)),
        location=low,
        group=rng.integers(2, size=count),
    )
    return cells, rng.normal(size=(2, count))


def compute_statistic(factor, margins):
    return max(
        margins[0, factor > 0].max(initial=-np.inf), margins[1, factor < 0].max(initial=-np.inf)
    )


@given(st.integers(0, 2**32 - 1))
def test_mode_minimizes_largest_margin(seed):
    cells, margins = draw_cells(seed)
    factor = orientation.orient_around_mode(cells, margins)
    for is_in_group in (cells.group == 0, cells.group == 1):
        by_mode = [
            compute_statistic(
                (1 * (cells.high < mode) - (cells.low > mode))[:, 0] * is_in_group, margins
            )
            for mode in np.arange(-0.5, 14)
        ]
        assert compute_statistic(factor * is_in_group, margins) == min(by_mode)


@given(st.integers(0, 2**32 - 1))
def test_each_window_takes_direction_with_smaller_maximum(seed):
    cells, margins = draw_cells(seed)
    factor = orientation.orient_each_window(cells, margins)
    for group, location in zip(cells.group, cells.location[:, 0], strict=True):
        is_member = (cells.group == group) & (cells.location[:, 0] == location)
        assert len(set(factor[is_member])) == 1
        expected = margins[:, is_member].max(axis=1).min()
        assert compute_statistic(factor * is_member, margins) == expected
