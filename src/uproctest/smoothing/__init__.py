"""Estimators of the regression curve: binned, shape-constrained, and local around an extremum."""
