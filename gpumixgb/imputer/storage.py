"""A model as JSON and plain binary members, and as a zip file of those. docs/models.md has the format."""

import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost

from gpumixgb import __version__
from gpumixgb.atomic import replacing
from gpumixgb.device import Device, on_gpu, to_host
from gpumixgb.errors import InputError
from gpumixgb.imputer.kept import Kept, Steps, Stock
from gpumixgb.methods.balance import Bands
from gpumixgb.methods.learner import LinearFit, Model
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.rules import Limits
from gpumixgb.methods.sampler import Conditional, Donors, Shift, Unconditional, Use
from gpumixgb.methods.target import Known
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Feature

FORMAT = 1
_INDEX = "model.json"
# Loading builds these and nothing else. Their names and fields are the file format: a change to one needs a
# new FORMAT and a migration.
_RECORDS = {
    kind.__name__: kind
    for kind in (
        *(Kept, Stock, Feature, Steps, Known, Limits, Conditional, Unconditional),
        *(Model, LinearFit, LinearTerms, Donors, Bands, Shift, Kind, Use),
    )
}


@dataclass(frozen=True)
class Packed:
    """A value on no device: a `tree` that JSON can hold, which refers by name to the binary `members`."""

    tree: Any
    members: dict[str, bytes]

    @classmethod
    def of(cls, value: Any) -> "Packed":
        members: dict[str, bytes] = {}
        return cls(_pack(value, members), members)

    def unpack(self, device: Device) -> Any:
        """Call it with the device current."""
        pa.array(pd.PeriodIndex([], freq="D"))  # Only now does pandas tell Arrow of periods and intervals.
        return _unpack(self.tree, self.members, device)


def _pack(value: Any, members: dict[str, bytes]) -> Any:
    def member(suffix: str, data: bytes) -> dict[str, str]:
        members[name := f"{len(members)}.{suffix}"] = data
        return {"member": name}

    if isinstance(value, np.ndarray) or on_gpu(value):
        np.save(buffer := io.BytesIO(), to_host(value), allow_pickle=False)
        return member("npy", buffer.getvalue())
    if isinstance(value, xgboost.Booster):
        return member("ubj", bytes(value.save_raw("ubj")))
    if isinstance(value, pa.DictionaryArray):  # Arrow's streams fail on levels that are intervals.
        codes, levels = _pack([value.indices, value.dictionary], members)
        return {"codes": codes, "levels": levels, "ordered": value.type.ordered}
    if isinstance(value, pa.Array):
        batch = pa.record_batch([value], ["values"])
        with pa.ipc.new_stream(buffer := io.BytesIO(), batch.schema) as stream:
            stream.write_batch(batch)
        return member("arrow", buffer.getvalue())
    if isinstance(value, Enum):
        return {"type": type(value).__name__, "fields": {"value": value.value}}
    if is_dataclass(value) and type(value) in _RECORDS.values():
        own = {field.name: _pack(getattr(value, field.name), members) for field in fields(value)}
        return {"type": type(value).__name__, "fields": own}
    if isinstance(value, dict):
        return {"pairs": [_pack(list(pair), members) for pair in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), members)}
    if isinstance(value, list):
        return [_pack(item, members) for item in value]
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _unpack(tree: Any, members: dict[str, bytes], device: Device) -> Any:
    match tree:
        case list():
            return [_unpack(item, members, device) for item in tree]
        case {"tuple": items}:
            return tuple(_unpack(items, members, device))
        case {"pairs": pairs}:
            return dict(_unpack(pairs, members, device))
        case {"type": kind, "fields": own}:
            return _RECORDS[kind](**{name: _unpack(item, members, device) for name, item in own.items()})
        case {"codes": codes, "levels": levels, "ordered": ordered}:
            return pa.DictionaryArray.from_arrays(*_unpack([codes, levels], members, device), ordered=ordered)
        case {"member": name} if name.endswith(".npy"):
            return device.asarray(np.load(io.BytesIO(members[name]), allow_pickle=False))
        case {"member": name} if name.endswith(".ubj"):
            booster = xgboost.Booster(model_file=bytearray(members[name]))
            booster.set_param({"device": device.name})
            return booster
        case {"member": name}:
            batch = pa.ipc.open_stream(members[name]).read_next_batch()
            batch.validate(full=True)
            return batch.column(0)
    return tree


def write(packed: Packed, path: str | os.PathLike[str]) -> None:
    def refuse(value: Any) -> None:
        raise InputError(
            f"A model file cannot hold {value!r}. Name the columns with text or numbers, and fit again."
        )

    header = {"format": "gpumixgb model", "version": FORMAT, "written by": __version__}
    index = json.dumps(header | {"model": packed.tree}, default=refuse, separators=(",", ":"))
    with (
        replacing(Path(path)) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
    ):
        for name, data in {_INDEX: index.encode(), **packed.members}.items():
            file.writestr(name, data)


def read(path: str | os.PathLike[str]) -> Packed:
    name = repr(os.fspath(path))
    if not Path(path).is_file():
        raise InputError(f"There is no model file {name}.")
    try:
        with zipfile.ZipFile(path) as file:
            index = json.loads(file.read(_INDEX))
            if index["version"] <= FORMAT:
                members = {own: file.read(own) for own in file.namelist() if own != _INDEX}
                return Packed(index["model"], members)
    except PermissionError:
        raise InputError(f"There is no permission to read {name}.") from None
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, TypeError, ValueError):
        raise damaged(path) from None
    raise InputError(
        f"{name} has model format {index['version']}, but gpumixgb {__version__} reads up to {FORMAT}. "
        "Upgrade gpumixgb."
    )


def damaged(path: str | os.PathLike[str]) -> InputError:
    return InputError(
        f"{os.fspath(path)!r} is damaged, or is no gpumixgb model. Copy it again, or fit a new one."
    )
