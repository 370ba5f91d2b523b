"""Design matrices and regression fits, each written once for NumPy and CuPy."""
