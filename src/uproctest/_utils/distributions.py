"""Wallace's (1959) map between the quantiles of Student's t and of the normal distribution."""

import numpy as np

from uproctest._utils.arrays import FloatArray


def convert_t_to_z(t: FloatArray, inverse_df: FloatArray | float) -> FloatArray:
    """Return the normal quantile of Student's t with 1 / ``inverse_df`` degrees of freedom."""
    inverse_df = np.clip(inverse_df, 1e-12, 1)
    return np.sqrt((1 / inverse_df - 0.5) * np.log1p(t * t * inverse_df))


def convert_z_to_t(z: FloatArray, inverse_df: FloatArray | float) -> FloatArray:
    """Invert `convert_t_to_z`."""
    inverse_df = np.clip(inverse_df, 1e-12, 1)
    return np.sqrt(np.expm1(z * z / (1 / inverse_df - 0.5)) / inverse_df)
