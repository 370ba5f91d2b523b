"""Codes for a missing value, such as -999, among a column's numbers."""

import numpy as np
import pytest

from gpumixgb.device import choose
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.sentinels import suspected_code

RANDOM = np.random.default_rng(0)
AGES, INCOMES = RANDOM.integers(18, 91, 500), RANDOM.lognormal(10, 1, 500).round()


@pytest.mark.parametrize(
    ("values", "added", "code"),
    [
        (AGES, [-999] * 50, -999),
        (AGES, [-9999], -9999),
        (AGES, [997, 998, 999, 999], 999),
        (AGES, [-99, -99, 9999, 9999], -99),
        (AGES / 3, [np.float32(999.9)] * 3, float(np.float32(999.9))),
        (AGES % 2, [9] * 20, 9),
        (INCOMES, [-9] * 20, -9),
        (RANDOM.normal(size=500), [-99] * 5, -99),
        (AGES, [99] * 20, None),
        (np.minimum(INCOMES, 99_999), [], None),
        (INCOMES, [0] * 2000, None),
        (AGES % 3, [8, 8], None),
        (AGES % 19 - 9, [], None),
        (AGES % 12 + 7, [], None),
        (AGES + 79, [], None),
        ([0] * 100, [999] * 5, None),
        ([], [], None),
    ],
)
def test_a_code_is_suspected_but_no_top_code_or_spike_of_zeros(device, values, added, code):
    values = choose(device).asarray(np.concatenate([values, added, [np.nan]]))
    assert suspected_code(Column("x", Kind.NUMBER, values)) == code
