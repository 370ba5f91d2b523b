"""Algorithm 1's loop, and running its chains side by side."""
