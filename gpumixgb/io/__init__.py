"""Users' files in, and the long form out. `jobs` holds what the commands do with them."""
