"""The resolution limit: the narrowest window that has power under the sample's dependence."""

from typing import NamedTuple

import numpy as np

from uproctest.process.local import LocalProcess

MIN_INDEPENDENT_UNITS = 5  # observations, clusters or periods that give a window power
MIN_REPORTED_RATIO = 4  # of the limit to the size of the grid's narrowest windows


class ResolutionLimit(NamedTuple):
    long_run_variance_ratio: float  # of the errors; the median over wide windows
    min_window_size: float  # observations in the narrowest windows with power; 0 if no limit

    def format_warning(self, x_name: str) -> str:
        """Describe the violations that the test cannot detect; empty if there is no limit."""
        if not self.min_window_size:
            return ""
        reason = f"fewer than {MIN_INDEPENDENT_UNITS} independent observations, clusters or periods"
        if np.isinf(self.min_window_size):
            return f"the test has low power, since most windows have {reason}"
        return (
            f"a violation over fewer than about {self.min_window_size:,.0f} observations "
            f"along {x_name} is unlikely to be detected, since narrower windows have {reason}"
        )


def compute_resolution_limit(process: LocalProcess) -> ResolutionLimit:
    """Find the smallest bandwidth at which most windows have enough independent units."""
    cells, components = process.cells, process.variance_components
    min_units = MIN_INDEPENDENT_UNITS
    is_used = cells.has_tuples & (cells.nobs >= min_units) & (components.jackknife_variance > 0)
    if not is_used.any():
        return ResolutionLimit(1.0, 0.0)
    design_effect = components.serial_design_effect
    has_few_units = components.inverse_df * min_units > 1
    has_few_units |= (design_effect > 1) & (cells.effective_size < min_units * design_effect)
    min_size = 0.0
    if has_few_units[is_used].any():
        bandwidth_index = cells.bandwidth_index[is_used]
        count = np.bincount(bandwidth_index)
        mean_size, few_units_share = (
            np.bincount(bandwidth_index, values[is_used])[count > 0] / count[count > 0]
            for values in (cells.nobs, has_few_units)
        )
        min_size = mean_size[few_units_share < 1 / 2].min(initial=np.inf)
        min_size *= min_size >= MIN_REPORTED_RATIO * mean_size.min()
    is_wide = is_used & (cells.nobs >= cells.nobs[is_used].max() / 2)
    return ResolutionLimit(
        float(np.median(components.long_run_variance_ratio[is_wide])),
        float(min_size),
    )
