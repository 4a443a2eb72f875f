"""Compilation, SIMD, parallelism and validation. Only this package uses Numba's internals."""
