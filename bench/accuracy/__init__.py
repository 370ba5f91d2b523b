"""The speed of the scores, and the study of Thurow, Dumpert, Ramosaj and Pauly (2022)."""
