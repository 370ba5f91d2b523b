"""The papers' experiments and the speed comparison."""
