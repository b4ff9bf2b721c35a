"""A camera's intrinsics. Through a lens that distorts, a frame is picked from a larger pinhole picture."""

from dataclasses import dataclass

import mujoco
import numpy as np

from stable_worldmodel.rendering.mujoco.stage import Camera

_WIDEST_ANGLE = np.radians(75)
"""From the axis. A pinhole picture cannot reach 90 degrees, so a fisheye's pixels beyond this stay black."""
_MOST_ENLARGEMENT = 4
_ITERATIONS = 50


@dataclass(frozen=True)
class Film:
    """The pinhole picture that is drawn for a frame.

    Attributes:
        focal, center: (x, y), in pixels.
        sources: with distortion, the row and the column that each pixel of the frame is taken from.
        reached: with distortion, which pixels of the frame have a source.
    """

    height: int
    width: int
    focal: np.ndarray
    center: np.ndarray
    sources: tuple[np.ndarray, np.ndarray] | None = None
    reached: np.ndarray | None = None

    def develop(self, pictures: np.ndarray) -> np.ndarray:
        """Frames from (frames, rows, columns, ...) pictures, which may reach beyond the film."""
        if self.sources is None or self.reached is None:
            return pictures
        frames = np.ascontiguousarray(pictures[:, self.sources[0], self.sources[1]])
        frames[:, ~self.reached] = 0
        return frames


def film_for(model: mujoco.MjModel, camera: Camera, height: int, width: int) -> Film:
    focal = np.full(2, height / camera.view_height(1.0))
    center = np.array([width / 2, height / 2])
    sensor = model.cam_sensorsize[camera.id]
    if sensor[1] and not camera.orthographic:
        focal, principal = model.cam_intrinsic[camera.id].reshape(2, 2) / sensor * (width, height)
        center -= principal
    coefficients = model.cam_distortion[camera.id]
    is_fisheye = model.cam_projection[camera.id] == int(mujoco.mjtProjection.mjPROJ_FISHEYE)
    if not (is_fisheye or coefficients.any()):
        return Film(height, width, focal, center)

    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5
    distorted = (pixels - center) / focal
    with np.errstate(all="ignore"):
        rays = (_through_fisheye if is_fisheye else _through_pinhole)(distorted, coefficients)
    reached = np.linalg.norm(rays, axis=-1) < np.tan(_WIDEST_ANGLE)
    rays[~reached] = 0
    low = rays.min(axis=(0, 1))
    span = (rays.max(axis=(0, 1)) - low).clip(min=1e-9)
    focal = focal * min(1.5, _MOST_ENLARGEMENT * max(height, width) / (span * focal).max())
    columns, rows = np.moveaxis(((rays - low) * focal).astype(np.intp), -1, 0)
    return Film(int(rows.max()) + 1, int(columns.max()) + 1, focal, -low * focal, (rows, columns), reached)


def _through_fisheye(distorted: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Undoes Kannala and Brandt's model: each ray's (x, y) at depth 1, or NaN."""
    k1, k2, k3, k4 = coefficients[:4]
    angles = np.linspace(0, _WIDEST_ANGLE, 1024)
    radii = np.maximum.accumulate(angles * np.polyval([k4, k3, k2, k1, 1], angles**2))
    radius = np.linalg.norm(distorted, axis=-1, keepdims=True).clip(min=1e-12)
    return distorted / radius * np.tan(np.interp(radius, radii, angles, right=np.nan))


def _through_pinhole(distorted: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Undoes the Brown-Conrady model, by the iteration that OpenCV uses."""
    k1, k2, p1, p2, k3, k4, k5, k6 = coefficients
    x, y = np.moveaxis(distorted, -1, 0)
    for _ in range(_ITERATIONS):
        squared = x * x + y * y
        radial = np.polyval([k3, k2, k1, 1], squared) / np.polyval([k6, k5, k4, 1], squared)
        radial[radial <= 0] = np.nan
        tangential_x = 2 * p1 * x * y + p2 * (squared + 2 * x * x)
        tangential_y = p1 * (squared + 2 * y * y) + 2 * p2 * x * y
        x = (distorted[..., 0] - tangential_x) / radial
        y = (distorted[..., 1] - tangential_y) / radial
    return np.stack([x, y], axis=-1)
