"""Kernels that hold the controls fixed by a regression inside each window."""
