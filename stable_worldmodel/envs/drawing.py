"""What an env needs to draw a flat scene."""

from stable_worldmodel.rendering.flat import BOX, DISC, Outlines, Scene, circle, polygon, rectangles

__all__ = ["BOX", "DISC", "Outlines", "Scene", "circle", "polygon", "rectangles"]
