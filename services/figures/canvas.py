"""The style of every figure, and writing one safely."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's colours. Markers and dashes repeat the distinction for print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "s^Dv<>*phPX"
DASHES = ((5, 2), (1.2, 1.4), (5, 1.5, 1, 1.5), (9, 2.5))
INK, MUTED = "#1a1a1a", "#5c6370"
WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Arial Unicode MS")

_installed = {font.name for font in font_manager.fontManager.ttflist}
FONTS = ["DejaVu Sans", *(name for name in WIDE_FONTS if name in _installed)]
warnings.filterwarnings("ignore", "Glyph .* missing from font")  # only in SVG: see `drawable`
matplotlib.rcdefaults()  # a user's matplotlibrc could hand labels to TeX
matplotlib.rcParams.update(
    {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "metabound",
        "font.family": [*FONTS, "sans-serif"],
        "font.size": 9,
        "axes.titlesize": 9.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "figure.constrained_layout.wspace": 0.06,
        "grid.color": "#e6e6e6",
        "legend.frameon": False,
        "lines.linewidth": 1.4,
        "lines.markersize": 4.5,
    }
)
_drawing = threading.Lock()  # matplotlib is not thread-safe


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    with _drawing:
        yield Figure((width, height), layout="constrained")


def shortened(text: str, most: int = 40) -> str:
    """Names of a sweep often differ only at their end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"


@cache
def _glyphs(fonts: tuple[str, ...] = tuple(FONTS)) -> frozenset[int]:
    found = (font_manager.get_font(font_manager.findfont(name)) for name in fonts)
    return frozenset({ord("\n")}).union(*(font.get_charmap() for font in found))


def drawable(text: str, image_format: str) -> str:
    """What no installed font has is written as code points. In SVG, the reader's fonts draw it."""
    known = str.isprintable if image_format == "svg" else lambda c: ord(c) in _glyphs()
    return "".join(c if c == "\n" or known(c) else f"[U+{ord(c):04X}]" for c in text)


def written(figure: Figure, image_format: str, source: str) -> bytes:
    """The same figure gives the same bytes. `source` goes into the file's metadata."""
    metadata = {
        "svg": {"Description": source, "Date": None},
        "pdf": {"Subject": source, "CreationDate": None},
        "png": {"Description": source},
    }
    # Publishers refuse Type 3 fonts, but matplotlib embeds the usual CJK fonts validly only so.
    letters = {ord(c) for text in figure.findobj(Text) for c in text.get_text()}
    font_type = 42 if letters <= _glyphs((FONTS[0],)) else 3
    buffer = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": font_type}):
        figure.savefig(buffer, format=image_format, dpi=200, metadata=metadata[image_format])
    return buffer.getvalue()
