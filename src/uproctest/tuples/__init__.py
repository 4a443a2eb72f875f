"""The tuple-enumeration engine, shared by the local tests and empirical likelihood.

`enumeration` generates tuples in blocks, a `TupleKernel` evaluates a block, and `sums` reduces the
values to totals and jackknife projections. Only the evaluation depends on the kernel.
"""

from uproctest.tuples.kernel import TupleKernel
from uproctest.tuples.simplex import create_simplex_kernel
from uproctest.tuples.sums import WindowSums, compute_window_sums
from uproctest.tuples.user import compile_user_kernel

__all__ = [
    "TupleKernel",
    "WindowSums",
    "compile_user_kernel",
    "compute_window_sums",
    "create_simplex_kernel",
]
