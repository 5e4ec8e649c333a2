"""Text with marked entities, which the browser wraps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from bertre.data.documents import Entity
from bertre.data.fields import Span
from bertre.data.sentences import Sentences

# These limits make the output size linear in the number of entities and relations.
_MAX_UNDERLINE_COUNT = 4
_MAX_CONTEXT_CHARACTERS = 300
_MAX_MENTION_CHARACTERS = 200


class Mark(NamedTuple):
    """An entity as a page shows it. `tag` is the number or the role that a table or a caption refers to."""

    entity: Entity
    mention: str
    tag: str = ""

    @classmethod
    def from_entity(cls, text: str, entity: Entity, tag: str = "") -> "Mark":
        fragments = (text[start : min(end, start + _MAX_MENTION_CHARACTERS)] for start, end in entity.spans)
        return cls(entity, " ".join(fragments)[:_MAX_MENTION_CHARACTERS], tag)

    @property
    def title(self) -> str:
        return " · ".join(filter(None, [self.mention, self.entity.type, self.entity.concept]))[
            : 2 * _MAX_MENTION_CHARACTERS
        ]


class Segment(NamedTuple):
    """A run of text, the marks that cover it with their underline levels, and the marks that end with it."""

    text: str
    underlines: Sequence[tuple[int, Mark]] = ()
    ending_marks: Sequence[Mark] = ()


def split_segments(text: str, span: Span, marks: Sequence[Mark]) -> Iterator[Segment]:
    """Split `text[span]` at every boundary of a mark, so that marks may nest, cross or be discontinuous."""
    starting, ending = defaultdict[int, list[tuple[int, Mark]]](list), defaultdict[int, list[Mark]](list)
    boundaries = set(span)
    for mark in marks:
        fragments = [(max(start, span[0]), min(end, span[1])) for start, end in mark.entity.spans]
        if fragments := [(start, end) for start, end in fragments if start < end]:
            ending[max(end for _, end in fragments)].append(mark)
        for start, end in fragments:
            starting[start].append((end, mark))
            boundaries.update((start, end))
    active: dict[int, tuple[int, Mark]] = {}
    for start, end in pairwise(sorted(boundaries)):
        active = {level: item for level, item in active.items() if item[0] > start}
        free_levels = [level for level in range(_MAX_UNDERLINE_COUNT) if level not in active]
        active.update(zip(free_levels, sorted(starting[start], key=lambda item: -item[0]), strict=False))
        underlines = [(level, active[level][1]) for level in sorted(active)]
        yield Segment(text[start:end], underlines, sorted(ending[end], key=lambda mark: -mark.entity.start))


def mark_pair(text: str, sentences: Sentences, head: Entity, tail: Entity) -> Iterator[Segment]:
    """Yield the sentence of each of the two mentions, with an ellipsis for any text that is omitted."""
    marks = [Mark.from_entity(text, head, "head"), Mark.from_entity(text, tail, "tail")]
    spans: list[Span] = []
    for offset in sorted((head.start, tail.start)):
        start, end = sentences.get_covering_span(offset)
        start, end = max(start, offset - _MAX_CONTEXT_CHARACTERS), min(end, offset + 2 * _MAX_CONTEXT_CHARACTERS)
        # Adjacent sentences are separated by a space or a line break.
        spans.append((spans.pop()[0] if spans and start <= spans[-1][1] + 2 else start, end))
    for index, (start, end) in enumerate(spans):
        if index or sentences.get_covering_span(start)[0] < start:
            yield Segment(" … ")
        yield from split_segments(text, (start, end), marks)
    if end < sentences.get_covering_span(end - 1)[1]:
        yield Segment(" …")
