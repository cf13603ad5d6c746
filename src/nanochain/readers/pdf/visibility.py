"""Text that a PDF page holds but does not show: beyond its edge, or under a black bar."""

from pypdfium2 import PdfPage

from nanochain.readers.pdf.glyphs import Glyphs
from nanochain.readers.pdf.objects import Box, PageObjects, is_dark
from nanochain.readers.pdf.segments import Segment

_MOST_BARS = 200  # on a page, since each is compared with every segment
_LONGEST_SIDE = 2000  # pixels


def find_hidden(page: PdfPage, glyphs: Glyphs, objects: PageObjects, segments: list[Segment]) -> dict[int, str]:
    """What to write for each character that cannot be seen. A line that only runs over the edge is not hidden."""
    left, bottom, right, top = page.get_bbox()
    hidden = {}
    for segment in segments:
        if segment.size and (
            segment.left > right or segment.right < left or not bottom - segment.size < segment.y < top + segment.size
        ):
            hidden.update(dict.fromkeys(range(segment.start, segment.end), ""))

    covered = {bar: _dark_text_in(bar, glyphs, segments) for bar in objects.dark_bars[:_MOST_BARS]}
    if any(covered.values()):
        # Something lighter may lie between the bar and the text, which only a picture of the page shows.
        scale = min(2, _LONGEST_SIDE / max(right - left, top - bottom))
        picture = page.render(scale=scale, grayscale=True).to_pil()
        for (bar_left, bar_bottom, bar_right, bar_top), positions in covered.items():
            inside = (bar_left + 2 - left, top - bar_top + 2, bar_right - 2 - left, top - bar_bottom - 2)
            darkest, lightest = picture.crop([round(scale * side) for side in inside]).getextrema() or (0, 255)
            if is_dark(lightest) and lightest - darkest < 8:
                hidden.update(dict.fromkeys(positions, "█"))
    return hidden


def _dark_text_in(bar: Box, glyphs: Glyphs, segments: list[Segment]) -> list[int]:
    left, bottom, right, top = bar
    positions = []
    for segment in segments:
        if bottom < segment.y + 0.1 * segment.size and segment.y + 0.6 * segment.size < top:
            for position in range(segment.start, segment.end):
                if left < (glyphs.xs[position] + glyphs.right(position)) / 2 < right and glyphs.is_dark(position):
                    positions.append(position)
    return positions
