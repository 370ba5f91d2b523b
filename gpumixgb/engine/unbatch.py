"""Taking finished batches of small groups apart, for the work that is done group by group."""

from collections.abc import Mapping

from gpumixgb.engine.record import ChainResults
from gpumixgb.plan.parts import Part
from gpumixgb.plan.setup import Setup
from gpumixgb.table.fill import Fill


def unbatch(setup: Setup, apart: Setup, records: Mapping[int, ChainResults]) -> Mapping[int, ChainResults]:
    """Turn a setup's records into those of its unbatched form, `apart`. They lose their moments."""
    if apart is setup:
        return records
    xp, pieces = setup.device.xp, dict[int, list[Fill]]()
    for number, record in records.items():
        part = setup.parts[number]
        assert part.rows is not None, "Only groups are batched."
        for index, fill in zip(part.visit_sequence, record.fills, strict=True):
            pieces.setdefault(index, []).append(fill.to(setup.device).within(part.rows))
    fills = {index: Fill.joined(each) for index, each in pieces.items()}

    def share(part: Part, index: int) -> Fill:
        assert part.rows is not None, "Only groups are batched."
        fill, missing = fills[index], part.rules[index].missing
        cells = fill.cells[:, xp.searchsorted(fill.missing, part.rows[missing])]
        if fill.donors is None:
            return Fill.of(missing, cells)
        column = part.matrix.values[:, index]
        donors = xp.argsort(column, kind="stable")[: len(column) - part.matrix.features[index].gaps]
        return Fill.of(
            missing, donors[xp.searchsorted(column[donors[:-1]], setup.matrix.values[:, index][cells])]
        )

    return {
        number: ChainResults([share(part, index) for index in part.visit_sequence], xp.empty((setup.m, 0)))
        for number, part in enumerate(apart.parts)
        if part.visit_sequence
    }
