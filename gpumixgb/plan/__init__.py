"""A caller's options, checked against the table and put in the matrix's terms."""
