"""Tables larger than one device: Dask frames, imputed in random blocks of rows.

`survey` reads the partitions once, for their types and levels. `choices` settles on samples what must hold
for the whole table. `layout` sends each row to a block and back. `run` imputes each block with the engine,
and `result` holds the blocks, over which `pool` and `describe` add up sums. `scheduler` runs all the tasks.
"""

from typing import Any


def is_dask_frame(table: Any) -> bool:
    """Tell a Dask frame from other tables, without importing Dask."""
    return hasattr(type(table), "map_partitions") and table.ndim == 2
