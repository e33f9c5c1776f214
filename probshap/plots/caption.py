"""The caption under a plot."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation

_LETTER_WIDTH = 0.54
"""The mean width of a letter, as a share of the font's size."""


class Caption(Annotation):
    """A caption under the axes, wrapped to their final width.

    Its `gid` is "caption", by which users can find and remove it.
    """

    def __init__(self, ax: Axes, text: str, color: str) -> None:
        self.words = text
        super().__init__(
            self.words,
            (0.5, 0),
            (0, -7),
            xycoords=(ax.transAxes, ax.xaxis.label if ax.axison else ax.transAxes),
            textcoords="offset points",
            annotation_clip=False,
            ha="center",
            va="top",
            fontsize="small",
            color=color,
            clip_on=False,
            gid="caption",
        )

    def update_positions(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        points = self.get_fontproperties().get_size_in_points()
        letter = np.asarray(renderer.points_to_pixels(points)) * _LETTER_WIDTH
        self.set_text(textwrap.fill(self.words, max(int(self.axes.bbox.width / letter), 40)))
        super().update_positions(renderer)
