"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpumixgb.options import METHODS


def option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def names(help: str) -> Any:
    return option(f"{help} Repeat the option, or put commas between names.", "NAMES")


def each(help: str, metavar: str) -> Any:
    return option(f"{help} Repeatable.", metavar)


Input = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file.")
]
Output = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        readable=False,
        help="A .csv, .tsv, .parquet, .xlsx, .dta or .sav file.",
    ),
]
Original = Annotated[
    bool, typer.Option("--original", help="Write the rows with gaps first, as .imp 0, for R's mice::as.mids.")
]

M = Annotated[int | None, typer.Option("--m", "-m", metavar="N", help="Completed tables. Default: 5.")]
Maxit = Annotated[int | None, option("Passes over the columns.", "N")]
Seed = Annotated[int | None, option("Makes the run repeatable. Default: a new one, shown.", "N")]
Method = Annotated[str | None, option(f"One of {', '.join(METHODS)}. Default: the first.", "NAME")]
Analysis = Annotated[
    str | None, option("The model to impute for, as 'y ~ x * g', or none. Default: look for one.", "FORMULA")
]
Family = Annotated[
    str | None, option("That model's family: gaussian, binomial, poisson, ordinal or multinomial.", "NAME")
]
Columns = Annotated[list[str] | None, names("Fill only these columns.")]
Exclude = Annotated[list[str] | None, names("Neither fill nor use these columns.")]
Progress = Annotated[bool, option("Whether to draw a progress bar. Default: yes.")]
Device = Annotated[str | None, option("auto (the default), cuda, cuda:N or cpu.", "DEVICE")]
Categorical = Annotated[list[str] | None, names("Columns whose values are labels, not amounts.")]
Predictors = Annotated[
    list[str] | None, each("What may predict: 'a,b' for all columns, or 'y=a,b' for one.", "[NAME=]NAMES")
]
Where = Annotated[list[str] | None, each("Fill a column only where true: 'pay=age > 15'.", "NAME=TEST")]
Bounds = Annotated[
    list[str] | None, each("Limit what is filled: age=18:99, end=start:2023-06-30.", "NAME=LOW:HIGH")
]
Derived = Annotated[list[str] | None, each("Compute a column's gaps: 'bmi=kg/m**2'.", "NAME=FORMULA")]
By = Annotated[list[str] | None, names("Impute within the groups that these columns make.")]
Delta = Annotated[
    list[str] | None, each("Add to what is filled: pay=-500, 'pay=-500 if age < 30'.", "NAME=AMOUNT")
]
Cluster = Annotated[
    str | None, option("The id that rows of one patient or school share. Default: auto.", "NAME|none")
]
Time = Annotated[str | None, option("The column that orders a cluster's rows. Default: auto.", "NAME|none")]


def specified(**options: Any) -> dict[str, Any]:
    """Keep the options that the user gave, and leave the others to the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}
