"""A grid of images with vector boxes, as a PDF or PNG figure for a paper. No image loses a pixel."""

import io
from collections.abc import Mapping, Sequence
from itertools import accumulate
from textwrap import fill
from typing import Any, NamedTuple

import cv2
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from weatherbench.errors import UserError
from weatherbench.ops.visualization import Color, PlotBox
from weatherbench.reports.renderers.figures import FILE_METADATA, RC_PARAMS
from weatherbench.structures.images import Image
from weatherbench.utils.formatting import remove_control_characters

POINTS_PER_INCH = 72
# These lengths are in points.
FONT_SIZE = 7
LINE_HEIGHT = 9
CHARACTER_WIDTH = 4.1  # a little above the font's average
PANEL_GAP = 1.5
BOX_LINE_WIDTH = 0.5
CAPTION_FONT_SIZE = 3.5
MIN_PANEL_WIDTH = 18
MAX_PNG_PIXELS = 250_000_000


class Panel(NamedTuple):
    """One cell of the grid."""

    image: Image
    boxes: Sequence[PlotBox]  # in the pixels of `image`


class GridRow(NamedTuple):
    """Panels of one size."""

    title: str
    panels: Sequence[Panel]


@rc_context(RC_PARAMS | {"font.size": FONT_SIZE, "savefig.bbox": None})
def render_image_grid(
    rows: Sequence[GridRow], column_titles: Sequence[str], legend: Mapping[str, Color], width: float, file_format: str
) -> bytes:
    """Return the figure's file content.

    All panels have one width. A PDF embeds each image unchanged. A PNG has the resolution at which the widest image
    is unchanged, and enlarges narrower ones.

    Args:
        rows: Each has a panel for each of `column_titles`.
        column_titles: The text above each column.
        legend: The color of each class, for a legend below the grid.
        width: The width of the figure in inches.
        file_format: "pdf" or "png".
    """
    column_count, width_points = len(column_titles), width * POINTS_PER_INCH
    shapes = [row.panels[0].image.shape for row in rows]
    # Lengths without a unit in their name are whole pixels of the widest image, which keeps panels on a PNG's grid.
    panel_width = max(shape[1] for shape in shapes)
    panel_heights = [max(round(shape[0] * panel_width / shape[1]), 1) for shape in shapes]
    row_titles = [
        _wrap_text(row.title, width_points / column_count * height / panel_width)
        for row, height in zip(rows, panel_heights, strict=True)
    ]
    margin_points = _measure_text_height(row_titles)
    panel_points = (width_points - margin_points - PANEL_GAP * (column_count - 1)) / column_count
    if panel_points < MIN_PANEL_WIDTH:
        raise UserError(f"A width of {width:g} inches is too small for {column_count} columns. Raise --width.")
    scale = panel_width / panel_points
    titles = [_wrap_text(title, panel_points) for title in column_titles]
    legend_column_count = max(int(width_points / (max(map(len, legend), default=0) * CHARACTER_WIDTH + 30)), 1)
    legend_points = -(-len(legend) // legend_column_count) * (LINE_HEIGHT + 2) + (3 if legend else 0)
    gap, margin = max(round(PANEL_GAP * scale), 1), round(margin_points * scale)
    # The bottom edge of each row from the last to the first, and then the top of the grid plus one gap.
    *bottoms, top = accumulate((height + gap for height in panel_heights[::-1]), initial=round(legend_points * scale))
    total_width = margin + column_count * (panel_width + gap) - gap
    total_height = top - gap + round(_measure_text_height(titles) * scale)
    if file_format == "png" and total_width * total_height > MAX_PNG_PIXELS:
        raise UserError(f"The PNG would have {total_width:,} × {total_height:,} pixels. Write a PDF, or fewer images.")

    dpi = total_width / width
    figure = Figure(figsize=(width, total_height / dpi), dpi=dpi)
    figure.set_layout_engine("none")  # whatever the user's matplotlibrc says
    for row_index, (row, bottom, height) in enumerate(zip(rows, bottoms[::-1], panel_heights, strict=True)):
        for column_index, panel in enumerate(row.panels):
            left = margin + column_index * (panel_width + gap)
            axes = figure.add_axes(
                (left / total_width, bottom / total_height, panel_width / total_width, height / total_height)
            )
            if file_format == "pdf":
                # The PDF backend reverses the rows, so these are stored upright, for tools that extract images.
                extent = _get_extent(panel.image)
                axes.imshow(panel.image[::-1], origin="lower", interpolation="none", aspect="auto", extent=extent)
            else:  # `imshow` would resample in floating point, even at a scale of 1
                pixels = cv2.resize(panel.image, (panel_width, height), interpolation=cv2.INTER_CUBIC)
                figure.figimage(pixels, left, bottom, origin="upper", zorder=-1)
            _plot_boxes(axes, panel)
            if row_index == 0:
                _add_title(axes, titles[column_index], is_row_title=False)
            if column_index == 0:
                _add_title(axes, row_titles[row_index], is_row_title=True)
    if legend:
        _add_legend(figure, legend, legend_column_count)
    buffer = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if file_format == "png" else {}
    figure.savefig(buffer, format=file_format, dpi=dpi, metadata=dict(FILE_METADATA[file_format]), **options)
    return buffer.getvalue()


def _get_extent(image: Image) -> tuple[int, int, int, int]:
    return 0, image.shape[1], image.shape[0], 0


def _wrap_text(text: str, max_points: float) -> str:
    return fill(remove_control_characters(text), max(int(max_points / CHARACTER_WIDTH), 8))


def _measure_text_height(texts: Sequence[str]) -> float:
    """Return the height in points of the tallest of `texts`, with its padding."""
    line_count = max(len(text.splitlines()) for text in texts)
    return line_count * LINE_HEIGHT + 2 if line_count else 0


def _convert_color(color: Color) -> tuple[float, float, float]:
    red, green, blue = color
    return red / 255, green / 255, blue / 255


def _plot_boxes(axes: Axes, panel: Panel) -> None:
    _, width, height, _ = _get_extent(panel.image)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    for (left, top, right, bottom), color, caption in panel.boxes:
        rgb = _convert_color(color)
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec=rgb, lw=BOX_LINE_WIDTH))
        if caption:
            is_near_right_edge = left > 0.8 * width
            axes.text(
                right if is_near_right_edge else left,
                top,
                remove_control_characters(caption),
                size=CAPTION_FONT_SIZE,
                ha="right" if is_near_right_edge else "left",
                va="top" if top < 0.1 * height else "bottom",
                bbox={"fc": rgb, "lw": 0, "pad": BOX_LINE_WIDTH / 2},
                clip_on=True,
            )


def _add_title(axes: Axes, text: str, is_row_title: bool) -> None:
    position, offset, angle = ((0, 0.5), (-2, 0), 90) if is_row_title else ((0.5, 1), (0, 2), 0)
    style: dict[str, Any] = {"ha": "center", "va": "bottom", "rotation": angle, "rotation_mode": "anchor"}
    axes.annotate(text, position, offset, xycoords="axes fraction", textcoords="offset points", **style)


def _add_legend(figure: Figure, colors: Mapping[str, Color], column_count: int) -> None:
    handles = [Patch(fill=False, ec=_convert_color(color), lw=1.2) for color in colors.values()]
    style = {"frameon": False, "borderpad": 0, "borderaxespad": 0.1, "handlelength": 1.2, "columnspacing": 1.2}
    # matplotlib may drop a label that starts with an underscore, so the text is set afterwards.
    legend = figure.legend(handles, ["name"] * len(handles), loc="lower center", ncols=column_count, **style)
    for text, name in zip(legend.get_texts(), colors, strict=True):
        text.set_text(remove_control_characters(name))
