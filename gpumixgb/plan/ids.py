"""Finding a table's column of cluster ids, and the column that orders each cluster's rows.

An id must look like one, by its name or by the table's layout, and rows that share it must be alike beyond
what the other columns explain. All is judged on samples. docs/clusters.md states the rule for users.
"""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtrc

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.grouping import Grouping
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.process import one_blas_thread
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import DISTINCT_TEXT, Matrix, gather

_UNITS = (
    "subject|subj|patient|pat|participant|person|individual|respondent|pupil|student|child|mother|twin|pair|"
    "school|class|classroom|teacher|site|centre|center|clinic|hospital|ward|practice|doctor|cluster|psu|"
    "family|fam|household|hh|village|firm|company|store|customer|user|herd|litter|animal|district"
)
_ID_NAME = re.compile(rf"(.* )?id|id .*|(usubj|case|sch|p|s|{_UNITS})id")
_UNIT_NAME = re.compile(rf"({_UNITS}) ?(no|nr|num|number|code|name|key)?")
_TIMES = "visit|avisit|wave|occasion|period|round|session|time|date|year|yr|quarter|month|week|day|hour|age"
_TIME_NAME = re.compile(rf"\b({_TIMES})(s|n|num|no|point|stamp)?\b|^t$")
_CATEGORY_NAME = re.compile(
    r"\b(region|dest|destination|origin|type|category|occupation|industry|education|educ|cohort|birth)\b"
)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d")
_SCREENED_ROWS, _SAMPLE_ROWS, _SAMPLE_CLUSTERS = 1024, 10_000, 40
_MOST_CANDIDATES, _MOST_TESTED, _MOST_TERMS, _MOST_COMPARED = 5, 12, 48, 64
_FEWEST_CLUSTERS, _FEWEST_UNNAMED = 10, 20
# Mean sizes: no ordinary category has so few rows to a level as the first, and few have the second.
_TINY, _SMALL = 6, 50
# Ids that are neighbours differ by at least this share of what any two do.
_LEAST_ROUGHNESS = 0.25
# The log of the chance, at most, that a column only seems to be constant within groups.
_BY_CHANCE = -20.0

Read = Callable[[int], Column]


def words_of(name: Hashable) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))).lower()


def _is_named_as_id(name: Hashable) -> bool:
    return bool(_ID_NAME.fullmatch(words_of(name)) or _UNIT_NAME.fullmatch(words_of(name)))


def candidates(table: Table, matrix: Matrix, allowed: Collection[int]) -> list[int]:
    """List the positions of the few columns that could be ids, the likeliest first, from one small sample."""
    xp, rows = namespace(matrix.values), table.n_rows

    def may_be_id(position: int) -> bool:
        words = words_of(table.names[position])
        return position in allowed and not _TIME_NAME.search(words) and not _CATEGORY_NAME.search(words)

    features = [
        feature
        for feature in matrix.features
        if feature.kind not in (Kind.TIME, Kind.BOOLEAN) and not 0 < feature.levels < _FEWEST_CLUSTERS
    ]
    if rows <= _FEWEST_CLUSTERS:
        return []
    ranked, size = [], min(rows, _SCREENED_ROWS)
    if features:
        head = matrix.values[:32].T[xp.asarray([matrix.index_of[each.position] for each in features])]
        centres, scales = np.array([(each.centre, each.scale) for each in features]).T[:, :, None]
        offsets = to_host(head) * scales
        fractional = abs(offsets + centres - np.rint(offsets + centres)) > 1e-6 * (abs(offsets) + 1)
        features = [each for each, no in zip(features, fractional.any(axis=1), strict=True) if not no]
    if features := [feature for feature in features if may_be_id(feature.position)]:
        indices = [matrix.index_of[feature.position] for feature in features]
        spread = xp.sort(gather(matrix.values, xp.arange(size) * rows // size, indices), axis=1)
        head = gather(matrix.values, xp.arange(size), indices)
        counts = [(spread[:, 1:] > spread[:, :-1]).sum(axis=1) + 1, (head[:, 1:] == head[:, :-1]).sum(axis=1)]
        for feature, distinct, repeats in zip(features, *to_host(xp.stack(counts)).tolist(), strict=True):
            is_named, in_runs = _is_named_as_id(feature.name), repeats > size / 4
            has_many = (feature.levels or distinct * 2) >= min(rows / _SMALL, size)
            if distinct >= _FEWEST_CLUSTERS and (is_named or in_runs or has_many):
                ranked.append((not is_named, not in_runs, feature.position))
    for position, name in enumerate(table.names):
        if matrix.passed.get(name) == DISTINCT_TEXT and may_be_id(position) and _is_named_as_id(name):
            with table.device.current():
                head = table.arrow(position, table.device.xp.arange(min(rows, _SAMPLE_ROWS))).drop_null()
            if len(head.unique()) < len(head):
                ranked.append((False, False, position))
    return [position for *_, position in sorted(ranked)[:_MOST_CANDIDATES]]


@dataclass(frozen=True)
class ClusterSample:
    """Some `rows` of the table: whole clusters with neighbouring ids, or a share of each large one."""

    matrix: Matrix
    position: int
    column: Column
    rows: Array
    grouping: Grouping
    stride: int

    @classmethod
    def of(cls, matrix: Matrix, position: int, column: Column) -> "ClusterSample":
        xp, ids = namespace(column.values), column.values
        chosen = ~xp.isnan(ids)
        if len(ids) > _SAMPLE_ROWS:
            spread = to_host(ids[xp.arange(_SCREENED_ROWS) * len(ids) // _SCREENED_ROWS])
            spread = np.sort(np.append(spread[~np.isnan(spread)], np.inf))
            spread = spread[len(spread) // 4 * (len(np.unique(spread)) > 4 * _SAMPLE_CLUSTERS) :]
            by_rows = spread[: _SCREENED_ROWS * _SAMPLE_ROWS // len(ids) + 2][-1]
            chosen = (ids >= spread[0]) & (ids <= max(by_rows, np.unique(spread)[:_SAMPLE_CLUSTERS][-1]))
        rows = xp.flatnonzero(chosen)
        stride = len(rows) // (2 * _SAMPLE_ROWS) + 1
        return cls(matrix, position, column, rows[::stride], Grouping.of(ids[rows[::stride]]), stride)

    @property
    def others(self) -> list[int]:
        return [index for position, index in self.matrix.index_of.items() if position != self.position]

    @cached_property
    def is_contiguous(self) -> bool:
        codes = self.grouping.codes
        spans = self.grouping.sums(namespace(codes).diff(self.rows, append=self.rows[-1:]) > self.stride)
        return int((codes[1:] != codes[:-1]).sum() + (spans > 1).sum()) <= 1.05 * self.grouping.count

    def has_constant_column(self) -> bool:
        block = gather(self.matrix.values, self.rows, self.others[:_MOST_COMPARED])
        return any((self.grouping.chance_of_constancy(column) or 0) < _BY_CHANCE for column in block)

    def looks_like_id(self) -> bool:
        """Judge by the name and the layout alone."""
        count, column, xp = self.grouping.count, self.column, namespace(self.rows)
        if count < _FEWEST_CLUSTERS or len(self.rows) - count < _FEWEST_CLUSTERS:
            return False
        ids = column.values[self.rows]
        if bool((ids != xp.rint(ids)).any()):
            return False
        gaps = float(xp.isnan(column.values).mean())
        if _ID_NAME.fullmatch(words_of(column.name)):
            return gaps < 0.5
        size, is_number = len(self.rows) * self.stride / count, not column.kind.has_levels
        # The values of a count or an amount are heaped, where clusters are of like sizes.
        is_even = float((self.grouping.sizes**2).sum()) * count < 2 * len(self.rows) ** 2
        if _is_named_as_id(column.name):
            return gaps < 0.2 and (
                is_even or not is_number or count >= 2 * _FEWEST_UNNAMED or self.is_contiguous
            )
        if gaps > 0.1 or (is_number and float(ids.min()) >= 1800 and float(ids.max()) <= 2100):
            return False
        if not is_number and _DATE.match(str(column.labels[int(ids[0])])):
            return False
        if count < _FEWEST_UNNAMED or size > _SMALL:
            return self.is_contiguous and (self.has_constant_column() or self.has_visits())
        fills_range = float(ids.max() - ids.min()) < 1.1 * count
        if not gaps and is_even and (fills_range if is_number else size <= _TINY):
            return True
        return self.is_contiguous or self.has_visits() or (not is_number and self.has_constant_column())

    def likeness(self, indices: Sequence[int]) -> float:
        """Sum the intraclass correlations of these columns' residuals, where they are clearly above zero."""
        xp, features, values = namespace(self.rows), self.matrix.features, self.matrix.values
        indices = [index for index in indices if index in self.others][:_MOST_TESTED]
        terms = LinearTerms.of(features, has_gaps=True).without(set(range(len(features))) - set(self.others))
        terms = terms.only(range(min(terms.width, _MOST_TERMS, len(self.rows) // 10)))
        design, is_named = (
            terms.design(values, self.rows).astype("float64"),
            _is_named_as_id(self.column.name),
        )
        least, level = (0.02, 0.01) if is_named else (0.1, 1e-5)
        total = 0.0
        for index in indices:
            column = values[:, index][self.rows]
            known = xp.flatnonzero(~xp.isnan(column))
            labels = column[known] == 0 if features[index].levels else xp.clip(column[known], -3, 3)
            others = design[xp.asarray([True, *(source != index for source in terms.columns)])][:, known]
            slopes = solve_normal_equations(to_host(others @ others.T), to_host(others @ labels), 1e-3)
            grouping = Grouping(self.grouping.codes[known], self.grouping.count)
            correlation, chance = self._intraclass(grouping, labels - xp.asarray(slopes) @ others)
            if correlation > least and chance < level / len(indices):
                # A constant column is served as well by a second id, so it only breaks a tie.
                is_constant = self.grouping.chance_of_constancy(column) is not None
                total += 0.01 if is_constant else correlation
        return total

    def _intraclass(self, grouping: Grouping, residuals: Array) -> tuple[float, float]:
        """Estimate the intraclass correlation by one-way ANOVA, with its p-value."""
        xp, used = namespace(residuals), grouping.sizes > 0
        sizes, sums = grouping.sizes[used], grouping.sums(residuals)[used]
        count, rows = len(sizes), len(residuals)
        if count < 3 or rows - count < 3:
            return 0.0, 1.0
        between, df = float((sums**2 / sizes).sum()) / (count - 1), count - 1.0
        within = max(float(residuals @ residuals) - between * df, 0) / (rows - count) + 1e-9
        if self.column.kind not in (Kind.TEXT, Kind.CATEGORY) and not _is_named_as_id(self.column.name):
            # Rows with neighbouring values of a quantity are as alike as rows with the same value.
            steps = xp.diff(sums / sizes) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])
            if float(steps.mean()) < _LEAST_ROUGHNESS * between:
                return 0.0, 1.0
            between, df = float(steps.mean()), df / 1.5
        correlation = (between - within) / (between + (rows / count - 1) * within)
        return correlation, float(fdtrc(df, rows - count, between / within))

    def has_visits(self) -> bool:
        return len(self.rows) >= 2 * self.grouping.count and any(shared for _, shared, _ in self._times)

    @cached_property
    def _times(self) -> list[tuple[int, bool, bool]]:
        """The columns that tell a cluster's rows apart: the position, whether clusters share its values
        far beyond chance, and whether it ascends from row to row."""
        xp, codes, found = namespace(self.rows), self.grouping.codes, []
        order, repeats = xp.argsort(codes, kind="stable"), len(codes) - self.grouping.count
        pairs = float((self.grouping.sizes * (self.grouping.sizes - 1)).sum()) / 2
        features = [self.matrix.features[index] for index in self.others]
        features.sort(
            key=lambda each: each.kind is not Kind.TIME and not _TIME_NAME.search(words_of(each.name))
        )
        for feature in features[:_MOST_COMPARED]:
            if feature.gaps > 0.3 * len(self.matrix.values):
                continue
            column = self.matrix.values[:, self.matrix.index_of[feature.position]][self.rows]
            times = Grouping.of(column)
            ties = len(codes) - len(xp.unique(codes * times.count + times.codes))
            if ties <= 0.05 * repeats:
                by_chance = pairs * float((times.sizes * (times.sizes - 1)).sum()) / len(codes) ** 2
                falls = int(((xp.diff(column[order]) < 0) & (xp.diff(codes[order]) == 0)).sum())
                numbers_rows = not bool((xp.diff(column) <= 0).any())
                ascends = not falls and not numbers_rows and repeats >= _FEWEST_UNNAMED
                found.append((feature.position, by_chance > 5 * ties + 7, ascends))
        return found

    def time(self, allowed: Collection[int]) -> int | None:
        """Find the position of the column that orders each cluster's rows, if there is one."""
        ranked = []
        for position, is_shared, ascends in self._times:
            feature = self.matrix.features[self.matrix.index_of[position]]
            is_named = feature.kind is Kind.TIME or bool(_TIME_NAME.search(words_of(feature.name)))
            is_orderly = (is_shared or ascends) and not feature.gaps and not feature.levels
            if position in allowed and (is_named or (is_orderly and not _is_named_as_id(feature.name))):
                ranked.append((feature.gaps > 0, not is_named, not is_shared, feature.levels > 0, position))
        return min(ranked)[-1] if ranked else None


def find_cluster(
    table: Table, matrix: Matrix, read: Read, allowed: Collection[int], indices: Sequence[int]
) -> ClusterSample | None:
    """Find the id within which the rows are most alike in these columns of the matrix."""
    best, most = None, 0.0
    for position in candidates(table, matrix, allowed):
        sample = ClusterSample.of(matrix, position, read(position))
        if sample.looks_like_id():
            with one_blas_thread():  # Waking threads for these small sums takes longer than the sums.
                likeness = sample.likeness(indices) * (2 if _is_named_as_id(sample.column.name) else 1)
            if likeness and sample.has_visits():  # Repeated measurements matter more than a level above.
                likeness *= 3
            best, most = (sample, likeness) if likeness > most + 1e-3 else (best, most)
    return best
