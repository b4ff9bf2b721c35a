"""The default MuJoCo renderer: a rasterizer for the CPU, compiled by Numba.

Read it from the top down. `rasterizer` turns scenes into `records`, with `items`, `styles`, `optics` and `surfaces`
of the model. `frames` is the compiled loop. It covers pixels with `solids` and `triangles`, and colours them with
`shading`. All of that works on tiles of 4 x 4 pixels, through `lanes` and `vectors`.
"""
