"""Making gaps, scoring what fills them, and comparing methods: Thurow, Dumpert, Ramosaj and Pauly (2022)."""
