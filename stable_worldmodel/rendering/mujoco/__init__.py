"""What all three MuJoCo renderers draw, and the two optional ones. The default one is in `rendering.raster`."""
