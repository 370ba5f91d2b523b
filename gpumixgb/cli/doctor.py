"""`gpumixgb doctor`."""

import typer

from gpumixgb.cli.console import show_rows


def doctor() -> None:
    """Say whether a GPU can be used and, if not, how to fix that."""
    from gpumixgb.doctor import diagnose

    found = diagnose()
    typer.echo(f"Device: {found.device}\nReason: {found.reason}\n")
    show_rows([[name, version] for name, version in found.versions.items()], text_columns=2)
    if found.remedies:
        typer.echo("\n" + "\n".join(found.remedies))
