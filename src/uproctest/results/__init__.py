"""The result classes that the public functions return.

A result passes itself to the builders in `summaries` and `plots`, which read its public attributes
and return plain records. `BaseResult` hands those records to `uproctest.reporting`.
"""
