"""Which format a path names, and how a text file is spelled."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from gpumixgb.errors import InputError


class Format(Enum):
    """A file format, by its extension."""

    CSV = ".csv"
    TSV = ".tsv"
    PARQUET = ".parquet"

    @property
    def separator(self) -> str:
        return "\t" if self is Format.TSV else ","


_EXTENSIONS = {
    ".csv": Format.CSV,
    ".csv.gz": Format.CSV,
    ".tsv": Format.TSV,
    ".tsv.gz": Format.TSV,
    ".txt": Format.TSV,
    ".parquet": Format.PARQUET,
    ".pq": Format.PARQUET,
}


def format_of(path: Path) -> Format:
    for extension, format in _EXTENSIONS.items():
        if path.name.lower().endswith(extension):
            return format
    raise InputError(f"The name {str(path)!r} gives no known format. End it in {', '.join(_EXTENSIONS)}.")


def compression_of(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


@dataclass(frozen=True)
class Dialect:
    """What the user says of a text file. The words in `na` are gaps in every column."""

    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    na: list[str] | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.sep is not None and (len(self.sep) != 1 or not self.sep.isascii() or self.sep in '"\r\n'):
            raise InputError(f"--sep must be one ASCII character, such as ';', not {self.sep!r}.")
        if self.decimal not in (".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Try cp1252 or utf-16.") from None
