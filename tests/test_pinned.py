"""Regression pins: a change to any of these values is a change of method, and must be intended."""

import itertools
import json

import pytest
from pinned_cases import REFUSED, VALUES_PATH, compute_case, list_cases

PINNED = json.loads(VALUES_PATH.read_text("utf-8"))
GROUPS = {
    "-".join(key): list(cases)
    for key, cases in itertools.groupby(
        list_cases(), lambda case: [case.split("-")[k] for k in (0, 1, 3)]
    )
}


def test_every_case_is_pinned_and_binned_as_named():
    assert list(PINNED) == list_cases()
    for case, values in PINNED.items():
        if values != REFUSED and "n_batches" in values:
            assert (values["n_batches"] > 0) == case.endswith("-binned"), case


@pytest.mark.parametrize("group", GROUPS)
def test_pvalues_and_critical_values_are_unchanged(group):
    for case in GROUPS[group]:
        # The bootstrap works in single precision, whose rounding depends on the processor.
        assert compute_case(case) == pytest.approx(PINNED[case], abs=1e-4, nan_ok=True), case
