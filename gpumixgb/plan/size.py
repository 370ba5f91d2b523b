"""The sizes that are refused."""

from gpumixgb.device import Device
from gpumixgb.errors import InputError

MOST = {"rows": 2_000_000_000, "columns": 20_000, "imputations": 10_000}


def check_size(rows: int, columns: int, m: int, device: Device) -> None:
    """Refuse what is past the limits, or too large even to encode."""
    for (what, most), count in zip(MOST.items(), (rows, columns, m), strict=True):
        if count > most:
            raise InputError(f"{count:,} {what} are more than the limit of {most:,}. Use fewer.")
    room_for(8 * rows * columns, 1, device)


def room_for(shared: int, each: int, device: Device) -> int:
    """Count how often `each` bytes fit in the free memory beside `shared` ones, and refuse if never."""
    free = device.free_memory()
    if shared + each > free:
        raise InputError(
            f"This needs at least {(shared + each) / 2**30:.2f} GiB more memory on {device.name}, but "
            f"{free / 2**30:.2f} GiB is free. Lower `m`, `exclude` columns, impute parts of the table "
            "apart, or use a device with more memory."
        )
    return (free - shared) // each
