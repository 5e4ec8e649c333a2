"""Conversion of candidate pairs to token sequences with markers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from bertre.processing.markers import STYLES, MarkerStyle, get_roles
from bertre.processing.passages import Passage, build_pair_passages, build_shared_passages
from bertre.processing.tokenization import SegmentTokenizer
from bertre.processing.windows import (
    TokenSpans,
    Window,
    crop_around_markers,
    find_shared_window,
    map_spans_to_window,
    shift_spans,
)
from bertre.tasks.candidates import Candidates, Pair, should_swap_arguments
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema

# A sentence with more pairs is encoded repeatedly, which bounds the memory of a batch and changes no score.
_MAX_PAIRS_PER_SEQUENCE = 512
_MAX_CHARACTERS_PER_TOKEN = 32


@dataclass(slots=True)
class Encoding:
    """One input sequence and its pairs.

    `marker_mask` is 1 for each token of a marker. `pair_ids` are indices into all the pairs that were encoded.
    """

    input_ids: list[int]
    marker_mask: bytes
    pair_spans: list[TokenSpans] = field(default_factory=list)
    pair_ids: list[int] = field(default_factory=list)


@dataclass(kw_only=True)
class FeatureBuilder:
    """Encodes candidate pairs. The fields are those of `RelationProcessor`."""

    tokenizer: SegmentTokenizer
    schema: Schema
    protocol: Protocol
    marker_style: MarkerStyle
    max_length: int
    mark_all_entities: bool
    end_token: bool

    def __post_init__(self) -> None:
        self._prefix_ids, suffix_ids = self.tokenizer.special_token_ids
        self._suffix_ids = suffix_ids if self.end_token else []
        self._max_tokens = self.max_length - len(self._prefix_ids) - len(self._suffix_ids)
        self._roles = get_roles(self.mark_all_entities)
        self._marker_ids: dict[tuple[str, str | None], list[list[int]]] = {}

    def encode_candidates(self, batch: Sequence[Candidates]) -> list[Encoding]:
        build_passages = build_shared_passages if self.mark_all_entities else build_pair_passages
        max_context_characters = self.max_length * _MAX_CHARACTERS_PER_TOKEN
        passages: list[Passage] = []
        pair_count = 0
        for candidates in batch:
            pairs = [
                Pair(pair.tail, pair.head) if should_swap_arguments(pair, self.schema, self.protocol) else pair
                for pair in candidates.pairs
            ]
            passages += build_passages(candidates, enumerate(pairs, pair_count), max_context_characters)
            pair_count += len(pairs)
        segment_ids = self.tokenizer.tokenize_segments(chain.from_iterable(passage.segments for passage in passages))
        return [encoding for passage in passages for encoding in self._encode_passage(passage, segment_ids)]

    def _encode_passage(self, passage: Passage, segment_ids: Mapping[str, list[int]]) -> list[Encoding]:
        # The entities are a head and a tail, unless all are marked, in which case both roles are the same.
        marker_ids = [
            self._get_marker_ids(self._roles[index > 0], entity.type) for index, entity in enumerate(passage.entities)
        ]
        token_ids = segment_ids[passage.segments[0]].copy()
        marker_mask = bytearray(len(token_ids))
        starts, ends = [-1] * len(marker_ids), [0] * len(marker_ids)
        for (_, is_opening, _, _, index), segment in zip(passage.markers, passage.segments[1:], strict=True):
            if starts[index] < 0:
                starts[index] = len(token_ids)
            inserted_ids, following_ids = marker_ids[index][not is_opening], segment_ids[segment]
            token_ids += inserted_ids
            ends[index] = len(token_ids)
            token_ids += following_ids
            marker_mask += b"\1" * len(inserted_ids) + b"\0" * len(following_ids)

        shift = len(self._prefix_ids)
        if len(token_ids) <= self._max_tokens and len(passage.pairs) <= _MAX_PAIRS_PER_SEQUENCE:
            encoding = self._encode_window(((0, len(token_ids)),), token_ids, marker_mask)
            for pair_id, head, tail in passage.pairs:
                encoding.pair_ids.append(pair_id)
                encoding.pair_spans.append(
                    (starts[head] + shift, ends[head] + shift, starts[tail] + shift, ends[tail] + shift)
                )
            return [encoding]
        encodings: list[Encoding] = []
        open_encodings: dict[Window, Encoding] = {}
        for pair_id, head, tail in passage.pairs:
            spans = starts[head], ends[head], starts[tail], ends[tail]
            if window := find_shared_window(spans, len(token_ids), self._max_tokens):
                spans = map_spans_to_window(window, spans)
            else:
                window, spans = crop_around_markers(spans, len(token_ids), self._max_tokens)
            if window not in open_encodings or len(open_encodings[window].pair_ids) == _MAX_PAIRS_PER_SEQUENCE:
                open_encodings[window] = self._encode_window(window, token_ids, marker_mask)
                encodings.append(open_encodings[window])
            open_encodings[window].pair_spans.append(shift_spans(spans, shift))
            open_encodings[window].pair_ids.append(pair_id)
        return encodings

    def _encode_window(self, window: Window, token_ids: list[int], marker_mask: bytearray) -> Encoding:
        input_ids, window_mask = list(self._prefix_ids), bytes(len(self._prefix_ids))
        for start, end in window:
            input_ids += token_ids[start:end]
            window_mask += marker_mask[start:end]
        return Encoding(input_ids + self._suffix_ids, window_mask + bytes(len(self._suffix_ids)))

    def _get_marker_ids(self, role: str, entity_type: str | None) -> list[list[int]]:
        """Return the ids of the opening and of the closing marker. An unknown type gets the untyped markers."""
        if (role, entity_type) not in self._marker_ids:
            style = STYLES[self.marker_style]
            markers = style.format_markers(role, entity_type if entity_type in self.schema.entity_types else None)
            self._marker_ids[role, entity_type] = [
                self.tokenizer.tokenize_marker(marker, is_added_token=style.adds_tokens) for marker in markers
            ]
        return self._marker_ids[role, entity_type]
