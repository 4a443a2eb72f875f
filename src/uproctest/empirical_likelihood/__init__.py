"""Empirical likelihood on tuples of observations (Yuan, He, Wang and Qin 2013)."""
