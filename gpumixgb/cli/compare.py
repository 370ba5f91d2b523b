"""`gpumixgb compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpumixgb as gm
from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages, show_rows
from gpumixgb.cli.options import names, option, specified
from gpumixgb.cli.reading import reading_options
from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = ["nrmse", "pfc", "ks_imputed", "max_ks", "energy", "correlation", "seconds"]


@reading_options
def compare(
    file: shared.Input,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", readable=False, help="Write a row for each run here."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Box plots, as .png, .svg or .pdf.")
    ] = None,
    methods: Annotated[list[str] | None, names("Default: mixgb-oob, pmm, norm and naive.")] = None,
    rates: Annotated[list[str] | None, option("Shares to blank, as 0.05,0.2. Default: 0.1.", "RATES")] = None,
    mechanisms: Annotated[list[str] | None, names("mcar, mar or mnar. Default: the first two.")] = None,
    repeats: Annotated[int | None, option("Sets of gaps for each setting. Default: 10.", "N")] = None,
    columns: Annotated[list[str] | None, names("Make gaps only in these columns.")] = None,
    cause: Annotated[
        list[str] | None, option("For mar: 'salary=age' blanks salary more as age rises. Repeatable.", "A=B")
    ] = None,
    exclude: Annotated[list[str] | None, names("Leave these columns out.")] = None,
    categorical: shared.Categorical = None,
    m: Annotated[
        int | None, typer.Option("--m", "-m", metavar="N", help="Completed tables in each run. Default: 5.")
    ] = None,
    permutations: Annotated[int | None, option("For each p-value; 0 for none. Default: 999.", "N")] = None,
    projections: Annotated[int | None, option("For the joint distances. Default: 1000.", "N")] = None,
    seed: shared.Seed = None,
    device: shared.Device = None,
    progress: shared.Progress = True,
    *,
    dialect: Dialect,
) -> None:
    """Score imputation methods on a file's own values.

    Blanks some observed cells, fills them by each method, and prints the median scores; lower is better.
    nrmse and pfc measure the error in each cell. The others measure how far the distribution has moved,
    which is what matters for inference.
    """
    with plain_messages():
        from gpumixgb.atomic import replacing
        from gpumixgb.io.jobs import read, refuse_codes, write_frame
        from gpumixgb.io.output import check_output
        from gpumixgb.io.source import listed

        options = specified(repeats=repeats, m=m, permutations=permutations, projections=projections)
        options |= specified(seed=seed, device=device, progress=progress)
        options |= {
            name: listed(values, [])
            for name, values in specified(methods=methods, mechanisms=mechanisms).items()
        }
        if rates:
            options["rates"] = [_number(rate) for rate in listed(rates, [])]
        if output is not None:
            check_output(output, file)
        if plot is not None:
            _check_plot(plot)
        source = read(file, dialect, lambda header: listed([*(categorical or []), *(exclude or [])], header))
        header = source.table.column_names
        for name, values in specified(columns=columns, categorical=categorical).items():
            options[name] = listed(values, header)
        options["exclude"] = [*listed(exclude or [], header), *source.labels]
        refuse_codes(source.table, dialect, [*options["exclude"], *options.get("categorical", [])])
        runs = gm.compare(source.table, causes=dict(_pair(text, header) for text in cause or []), **options)
        _summarise(runs)
        if output is not None:
            write_frame(runs, output)
        if plot is not None:
            with replacing(plot) as draft:
                gm.plot_comparison(runs).savefig(draft, format=plot.suffix[1:].lower(), dpi=150)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--rates takes numbers, as 0.1 for 10%, not {text!r}.") from None


def _pair(text: str, columns: list[str]) -> tuple[str, str]:
    for name in columns:
        if text.startswith(f"{name}=") and text[len(name) + 1 :] in columns:
            return name, text[len(name) + 1 :]
    raise InputError(f"--cause takes two columns, as 'salary=age', not {text!r}. The columns are {columns}.")


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.is_dir():
        raise InputError(f"--plot must name a .png, .svg or .pdf file, not {str(path)!r}.")
    if not path.parent.is_dir():
        raise InputError(f"The plot's folder {str(path.parent)!r} does not exist. Make it first.")


def _summarise(runs: "pd.DataFrame") -> None:
    setting = ["mechanism", "rate", "method"]
    medians = runs.groupby(setting, sort=False)[_SHOWN].median().dropna(axis=1, how="all")
    rows = ([*map(str, key), *(f"{value:.3g}" for value in values)] for key, *values in medians.itertuples())
    show_rows([[*setting, *medians], *rows], text_columns=len(setting))
    typer.echo(
        f"Medians of {runs['repeat'].max()} repeat(s); lower is better. "
        f"Device: {runs['device'].iloc[0]}. Seed: {runs.attrs['seed']}."
    )
