"""Layout of a passage as lines of monospaced text, with entity bars below and relation arcs above.

Lengths are in SVG user units, and must agree with utils/templates/drawing.html.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal
from unicodedata import combining, east_asian_width

from bertre.data.documents import Entity, Relation, Span
from bertre.visualization.marking import Mark

COLUMN_COUNT = 116
CHARACTER_WIDTH, LABEL_CHARACTER_WIDTH = 8.4, 6.7
LEVEL_HEIGHT, TEXT_HEIGHT, MARGIN = 19, 20, 14
LINE_WIDTH = round(COLUMN_COUNT * CHARACTER_WIDTH) + 2 * MARGIN

# These limits make the time and the output size linear in the number of entities and relations.
MAX_LINES_PER_SHAPE = 4
_MAX_SEARCHED_LEVELS = 32

ArcEnd = Literal["head", "tail", "open"]


@dataclass(slots=True)
class Shape:
    """The part of a text run, entity bar or relation arc that is on one line. `title` is its tooltip.

    `name` is the entity type or the relation label, which selects the colour.
    """

    left: float
    right: float
    label: str
    title: str = ""
    name: str | None = None
    flags: Sequence[str] = ()
    left_end: ArcEnd = "open"
    right_end: ArcEnd = "open"
    level: int = 0

    @property
    def label_width(self) -> float:
        return len(self.label) * LABEL_CHARACTER_WIDTH + 6

    @property
    def label_center(self) -> float:
        """The midpoint of the shape, clamped so that the label stays inside the line."""
        margin = self.label_width / 2
        return min(max((self.left + self.right) / 2, margin), LINE_WIDTH - margin)


@dataclass(slots=True)
class Line:
    text_runs: list[Shape] = field(default_factory=list)
    bars: list[Shape] = field(default_factory=list)
    arcs: list[Shape] = field(default_factory=list)

    @property
    def text_top(self) -> int:
        return LEVEL_HEIGHT * _count_levels(self.arcs) + 8

    @property
    def height(self) -> int:
        return self.text_top + TEXT_HEIGHT + LEVEL_HEIGHT * _count_levels(self.bars) + (12 if self.bars else 0)


class _WrappedPassage:
    """The line breaks of `text[span]`, and the mapping from document offsets to coordinates."""

    def __init__(self, text: str, span: Span) -> None:
        self._start, passage = span[0], text[span[0] : span[1]]
        self._columns = [0, *accumulate(map(_get_column_width, passage))]
        self.line_offsets = [self._start + offset for offset in _find_line_breaks(passage, self._columns)]
        self.line_count = len(self.line_offsets) - 1

    def split_span(self, start: int, end: int) -> Iterator[tuple[int, float, float]]:
        """Yield (line index, left, right) for each line of a span, omitting the middle lines of a long one."""
        first_index = min(bisect_right(self.line_offsets, start), self.line_count) - 1
        indices: Sequence[int] = range(first_index, max(bisect_left(self.line_offsets, end), first_index + 1))
        if len(indices) > MAX_LINES_PER_SHAPE:
            indices = [*indices[: MAX_LINES_PER_SHAPE // 2], *indices[-MAX_LINES_PER_SHAPE // 2 :]]
        for index in indices:
            yield index, self._get_x(index, start), self._get_x(index, end)

    def _get_x(self, line_index: int, offset: int) -> float:
        line_start, line_end = self.line_offsets[line_index : line_index + 2]
        offset = min(max(offset, line_start), line_end)
        column = self._columns[offset - self._start] - self._columns[line_start - self._start]
        return round(MARGIN + column * CHARACTER_WIDTH, 1)


def compute_layout(text: str, span: Span, marks: Mapping[str, Mark], relations: Sequence[Relation]) -> list[Line]:
    """Position `text[span]` and its annotations. Coordinates are computed here so that the page needs no script."""
    passage, entities = _WrappedPassage(text, span), [mark.entity for mark in marks.values()]
    lines = [Line() for _ in range(passage.line_count)]
    boundaries = {offset for entity in entities for fragment in entity.spans for offset in fragment}
    for start, end in pairwise(sorted(boundaries.union(passage.line_offsets))):
        for index, left, right in passage.split_span(start, end):
            lines[index].text_runs.append(Shape(left, right, _replace_control_characters(text[start:end])))

    for entity in entities:
        title = marks[entity.id].title
        for fragment in entity.spans:
            for index, left, right in passage.split_span(*fragment):
                lines[index].bars.append(Shape(left, right, entity.type or "", title, entity.type))

    anchors = {entity.id: _get_anchor_offset(entity) for entity in entities}
    for relation in relations:
        label = (relation.label or "?") + ("" if relation.score is None else f" {relation.score:.2f}")
        if flags := relation.flags:
            label += f" ({', '.join(flags)})"
        title = f"{marks[relation.head].mention} → {marks[relation.tail].mention}: {label}"
        ends: list[tuple[int, ArcEnd]] = [(anchors[relation.head], "head"), (anchors[relation.tail], "tail")]
        (start, first_end), (end, last_end) = sorted(ends)
        segments = list(passage.split_span(start, min(end + 1, span[1])))
        for segment_number, (index, left, right) in enumerate(segments, 1):
            arc = Shape(0, LINE_WIDTH, label, title, relation.label, flags)
            if segment_number == 1:
                arc.left, arc.left_end = left, first_end
            if segment_number == len(segments):
                arc.right, arc.right_end = right, last_end
            lines[index].arcs.append(arc)

    for line in lines:
        _assign_levels(line.bars)
        _assign_levels(line.arcs)
    return lines


def _find_line_breaks(passage: str, columns: list[int]) -> list[int]:
    """Return the start offset of each line, followed by the length of `passage`."""
    offsets, word_start = [0], 0
    for index, character in enumerate(passage):
        if columns[index + 1] - columns[offsets[-1]] > COLUMN_COUNT:
            offsets.append(word_start if word_start > offsets[-1] else index)
        if character.isspace():
            word_start = index + 1
    return [*offsets, len(passage)]


def _assign_levels(shapes: list[Shape]) -> None:
    """Assign non-overlapping levels by first fit, shortest shape first, searching only the most recent levels."""
    intervals_by_level: list[list[tuple[float, float]]] = []
    for shape in sorted(shapes, key=lambda shape: shape.right - shape.left):
        left = min(shape.left, shape.label_center - shape.label_width / 2)
        right = max(shape.right, shape.label_center + shape.label_width / 2)
        level_count = len(intervals_by_level)
        for level in range(max(0, level_count - _MAX_SEARCHED_LEVELS), level_count):
            if all(right < other_left or other_right < left for other_left, other_right in intervals_by_level[level]):
                break
        else:
            level = level_count
            intervals_by_level.append([])
        shape.level = level
        intervals_by_level[level].append((left, right))


def _count_levels(shapes: list[Shape]) -> int:
    return max((shape.level + 1 for shape in shapes), default=0)


def _get_column_width(character: str) -> int:
    return 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1


def _get_anchor_offset(entity: Entity) -> int:
    """Return the offset at which arcs attach: the middle character of the first fragment."""
    start, end = entity.spans[0]
    return max(start, (start + end - 1) // 2)


def _replace_control_characters(text: str) -> str:
    return "".join(" " if character.isspace() or character < " " else character for character in text)
