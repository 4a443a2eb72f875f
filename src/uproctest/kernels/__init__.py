"""Kernels: each computes a window's U-statistic and its jackknife projections."""
