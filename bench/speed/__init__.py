"""The speed comparison, after Section 4 of Deng and Lumley (2022). See `python -m bench.speed --help`."""
