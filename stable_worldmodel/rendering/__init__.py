"""Pixels from scenes: flat ones, 3-D ones, and the backgrounds and textures of both."""
