"""Ticks for an axis whose positions 0, 1, 2, ... have labels."""

from collections.abc import Sequence


def select_ticks(labels: Sequence[str], max_count: int) -> dict[int, str]:
    """Return at most ``max_count`` evenly spaced positions, with their labels."""
    step = -(-len(labels) // max_count)
    return {index: labels[index] for index in range(0, len(labels), step)}
