"""From a `LocalProcess` to z-values, their null distribution, p-values and intervals."""
