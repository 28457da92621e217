"""The default mixture, whose component count adapts for each pixel."""
