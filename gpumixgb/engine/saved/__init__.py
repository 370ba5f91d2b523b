"""Models that are kept: fitting them, storing them, and filling new rows from them."""
