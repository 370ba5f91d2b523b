"""`python -m gpumixgb`."""

from gpumixgb.cli import main

main()
