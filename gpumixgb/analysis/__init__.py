"""One result from the analyses of m completed tables."""

from gpumixgb.analysis.fits import pool
from gpumixgb.analysis.formula import pool_formula
from gpumixgb.analysis.result import Pooled

__all__ = ["Pooled", "pool", "pool_formula"]
