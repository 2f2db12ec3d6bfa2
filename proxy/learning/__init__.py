"""Finding out what an upstream needs from its refusals."""
