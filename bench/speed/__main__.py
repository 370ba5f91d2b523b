"""`python -m bench.speed`."""

from bench.speed.cli import main

main()
