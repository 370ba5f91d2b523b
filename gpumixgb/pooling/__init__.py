"""One result from the analyses of m completed tables."""

from gpumixgb.pooling.fits import pool
from gpumixgb.pooling.formula import pool_formula
from gpumixgb.pooling.result import Pooled

__all__ = ["Pooled", "pool", "pool_formula"]
