"""Figures and the HTML report. Counting happens on the device, and only the counts reach the host."""
