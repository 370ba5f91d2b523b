"""Simulation studies of bias, coverage and interval width."""
