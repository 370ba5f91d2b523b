"""Models that are kept, to fill new rows."""
