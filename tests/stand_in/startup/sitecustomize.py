"""Installs the stand-in for the life of a process that has this folder and tests/ on PYTHONPATH."""

import atexit

import stand_in

installation = stand_in.installed()
installation.__enter__()
atexit.register(installation.__exit__, None, None, None)
