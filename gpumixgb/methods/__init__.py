"""Ways to draw the missing cells of one column."""
