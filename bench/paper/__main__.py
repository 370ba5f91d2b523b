"""`python -m bench.paper`."""

from bench.paper.cli import main

main()
