"""The reference methods against their R originals, by distribution."""
