"""A user's frame or file, to and from the arrays that the engine works on."""
