"""A saved model as a zip file. docs/models.md describes the format."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

from gpumixgb.atomic import replacing
from gpumixgb.engine.saved.format1 import migrate
from gpumixgb.engine.saved.schema import FORMAT, Packed
from gpumixgb.errors import InputError
from gpumixgb.version import __version__

_INDEX = "model.json"


def write(packed: Packed, path: str | os.PathLike[str]) -> None:
    def refuse(value: Any) -> None:
        raise InputError(
            f"A model file cannot hold {value!r}. Name the columns with text or numbers, and fit again."
        )

    header = {"format": "gpumixgb model", "version": FORMAT, "written by": __version__}
    index = json.dumps(
        header | {"options": packed.options, "model": packed.model}, default=refuse, separators=(",", ":")
    )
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
                members = {member: file.read(member) for member in file.namelist() if member != _INDEX}
                if index["version"] == 1:
                    return migrate(index["model"], members)
                return Packed(index["options"], index["model"], members)
    except PermissionError:
        raise InputError(f"There is no permission to read {name}.") from None
    except (
        OSError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
    ):
        raise damaged(path) from None
    raise InputError(
        f"{name} has model format {index['version']}, but gpumixgb {__version__} reads up to {FORMAT}. "
        "Upgrade gpumixgb."
    )


def damaged(path: str | os.PathLike[str]) -> InputError:
    return InputError(
        f"{os.fspath(path)!r} is damaged, or is no gpumixgb model. Copy it again, or fit a new one."
    )
