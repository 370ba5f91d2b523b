"""Installs the stand-in for the life of a process that has this folder and tests/ on PYTHONPATH."""

import stand_in

installation = stand_in.installed()
installation.__enter__()
