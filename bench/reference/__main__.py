"""`python -m bench.reference`."""

from bench.reference.cli import main

main()
