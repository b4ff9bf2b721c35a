"""The report's charts and pictures, as data URIs."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

Series = Mapping[str, Sequence[tuple[float, Mapping[str, float] | None]]]
"""Label to (x, estimate) points."""

COLORS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2", "#ca8a04", "#4b5563")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "swm",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(frames: np.ndarray, animate: bool = False) -> str:
    """(frames, height, width, channels), side by side or as an animation."""
    frames = np.broadcast_to(frames, (*frames.shape[:3], 3))
    images, buffer = (
        [Image.fromarray(np.array(frame)) for frame in (frames if animate else [np.hstack(list(frames))])],
        io.BytesIO(),
    )
    timing = {"duration": [150] * (len(images) - 1) + [1000], "loop": 0} if animate else {}
    images[0].save(buffer, "png", save_all=animate, append_images=images[1:], **timing)
    return _uri("png", buffer.getvalue())


def chart(series: Series, x_label: str, y_label: str, percent: bool = False, dashed: Series | None = None) -> str:
    """Lines with their 95% bands, in the order of COLORS; `dashed` lines are grey."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure = Figure((3.4, 2.3))
        axes = figure.add_axes((0.17, 0.2, 0.8, 0.76))
        for index, points in enumerate([*series.values(), *(dashed or {}).values()]):
            known = np.array([[x, *(one[key] for key in ("mean", "low", "high"))] for x, one in points if one]).reshape(
                -1, 4
            )
            x, (mean, low, high) = known[:, 0], known[:, 1:].T * (100 if percent else 1)
            if index < len(series):
                color = COLORS[index % len(COLORS)]
                axes.plot(x, mean, "o-", color=color, markersize=3, linewidth=1.5)
                axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
            else:
                axes.plot(x, mean, "--", color="#6b7280", linewidth=1)
        axes.set(xlabel=x_label[:50], ylabel=y_label, ylim=(-3, 103) if percent else None)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return _uri("svg+xml", buffer.getvalue())


def traces(truth: np.ndarray, guess: np.ndarray, frameskip: int) -> str:
    """The four state components that change most: imagined in colour, real dashed."""

    def lines(values: np.ndarray) -> Series:
        moving = np.argsort(-np.ptp(truth, axis=0))[:4]
        return {
            str(i): [
                (t * frameskip, dict.fromkeys(("mean", "low", "high"), value)) for t, value in enumerate(values[:, i])
            ]
            for i in moving
        }

    return chart(lines(guess), "env steps", "state", dashed=lines(truth))
