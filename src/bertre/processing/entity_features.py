"""Conversion of unmarked sentences to token sequences, in which the entity tagger scores spans."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from bertre.data.documents import Document, Entity
from bertre.data.fields import Span
from bertre.data.sentences import Sentences
from bertre.processing.tokenization import SegmentTokenizer
from bertre.processing.words import CAN_END, CAN_START, SentenceTokens, tokenize_sentences
from bertre.tasks.entities import DISCONTINUOUS, INSIDE_TOKEN, SECOND_TYPE, TOO_LONG, UNKNOWN_TYPE, EntityTask

MAX_ENTITY_TOKENS = 64
IS_GIVEN = 4
"""The bit of a boundary mask that makes the tagger score a boundary, however improbable it is."""

PROBABILITY_SCALE = 10_000

EntityLabel = tuple[int, ...]
"""The index of an entity's first token, that of its last token, and its class. Class 0 is "no entity".

A soft label also has its probability times `PROBABILITY_SCALE`.
"""


@dataclass(slots=True)
class SentenceEncoding:
    """A sentence, or a window of a long one. Each token of a sentence can start a span in exactly one window.

    `starts` and `ends` are each token's character offsets in the document, and are -1 for special tokens.
    `entity_indices` maps the first and last token of a span to the given entities that take its type.
    """

    document_index: int
    input_ids: list[int]
    boundary_mask: list[int]
    starts: list[int]
    ends: list[int]
    entity_indices: dict[tuple[int, int], list[int]] = field(default_factory=dict)
    pair_ids: ClassVar[Sequence[int]] = ()


@dataclass(kw_only=True)
class EntityFeatureBuilder:
    """Encodes sentences for entity recognition. The fields are those of `RelationProcessor`.

    With `soft_labels`, an entity's `score` is the probability of its label, and a span may have several types.
    """

    tokenizer: SegmentTokenizer
    task: EntityTask
    language: str
    max_length: int
    end_token: bool
    soft_labels: bool = False

    def __post_init__(self) -> None:
        self._prefix_ids, suffix_ids = self.tokenizer.special_token_ids
        self._suffix_ids = suffix_ids if self.end_token else []
        self._window_size = self.max_length - len(self._prefix_ids) - len(self._suffix_ids)
        self.max_entity_tokens = min(MAX_ENTITY_TOKENS, self._window_size // 2)

    def encode_documents(self, documents: Sequence[Document]) -> list[SentenceEncoding]:
        sentences = [
            (index, span)
            for index, document in enumerate(documents)
            for span in Sentences(document, self.language).spans
        ]
        tokens = tokenize_sentences(self.tokenizer, ((documents[index].text, span) for index, span in sentences))
        return [
            encoding
            for (index, _), sentence_tokens in zip(sentences, tokens, strict=True)
            for encoding in self._encode_sentence(index, sentence_tokens)
        ]

    def encode_untyped_entities(self, documents: Sequence[Document]) -> list[SentenceEncoding]:
        """Encode the sentences that have an untyped entity. Only the tokens nearest to its ends are boundaries."""
        encodings = self.encode_documents(documents)
        first_tokens: dict[int, list[tuple[int, int, SentenceEncoding]]] = defaultdict(list)
        for encoding in encodings:
            indices = (index for index, bits in enumerate(encoding.boundary_mask) if bits & CAN_START)
            first_tokens[encoding.document_index] += [(encoding.starts[index], index, encoding) for index in indices]
            encoding.boundary_mask = [0] * len(encoding.input_ids)
        for document_index, tokens in first_tokens.items():
            document = documents[document_index]
            for entity_index, entity in enumerate(document.entities):
                if entity.type is None and tokens:
                    start, end = strip_span(document.text, entity)
                    _, first, encoding = tokens[max(0, bisect_right(tokens, start, key=lambda token: token[0]) - 1)]
                    last = bisect_left(encoding.ends, end, first, self._get_token_limit(encoding, first) - 1)
                    encoding.boundary_mask[first] |= CAN_START | IS_GIVEN
                    encoding.boundary_mask[last] |= CAN_END | IS_GIVEN
                    encoding.entity_indices.setdefault((first, last), []).append(entity_index)
        return [encoding for encoding in encodings if encoding.entity_indices]

    def label_entities(
        self, documents: Sequence[Document], encodings: Sequence[SentenceEncoding]
    ) -> tuple[list[list[EntityLabel]], Counter[str]]:
        """Return the gold entities of each encoding, and the number that cannot be predicted, by cause."""
        class_ids = {type: index for index, type in enumerate(self.task.types, 1)}
        first_tokens: dict[tuple[int, int], tuple[int, int]] = {}
        end_offsets: set[tuple[int, int]] = set()
        for encoding_index, encoding in enumerate(encodings):
            for token_index, bits in enumerate(encoding.boundary_mask):
                if bits & CAN_START:
                    first_tokens[encoding.document_index, encoding.starts[token_index]] = encoding_index, token_index
                if bits & CAN_END:
                    end_offsets.add((encoding.document_index, encoding.ends[token_index]))

        labels: list[dict[tuple[int, int], int]] = [{} for _ in encodings]
        soft_labels: list[list[EntityLabel]] = [[] for _ in encodings]

        def add_label(document_index: int, entity: Entity) -> str | None:
            """Return the cause if the entity cannot be labelled."""
            start, end = strip_span(documents[document_index].text, entity)
            if entity.fragments:
                return DISCONTINUOUS
            if entity.type not in class_ids:
                return UNKNOWN_TYPE
            if (document_index, start) not in first_tokens or (document_index, end) not in end_offsets:
                return INSIDE_TOKEN
            encoding_index, first = first_tokens[document_index, start]
            encoding = encodings[encoding_index]
            last = bisect_right(encoding.ends, end, first, self._get_token_limit(encoding, first)) - 1
            if encoding.ends[last] != end or not encoding.boundary_mask[last] & CAN_END:
                return TOO_LONG
            if probability := round((entity.score or 0) * PROBABILITY_SCALE):
                soft_labels[encoding_index].append((first, last, class_ids[entity.type], probability))
            class_id = labels[encoding_index].setdefault((first, last), class_ids[entity.type])
            return None if class_id == class_ids[entity.type] else SECOND_TYPE

        causes = [add_label(index, entity) for index, document in enumerate(documents) for entity in document.entities]
        hard_labels: list[list[EntityLabel]] = [[(*span, label) for span, label in item.items()] for item in labels]
        return soft_labels if self.soft_labels else hard_labels, Counter(filter(None, causes))

    def count_misses(self, documents: Sequence[Document]) -> Counter[str]:
        """Count the gold entities that cannot be predicted, by cause."""
        return self.label_entities(documents, self.encode_documents(documents))[1]

    def _get_token_limit(self, encoding: SentenceEncoding, first: int) -> int:
        """Return the index after the last token of the longest span from `first`."""
        return min(first + self.max_entity_tokens, len(encoding.input_ids) - len(self._suffix_ids))

    def _encode_sentence(self, document_index: int, tokens: SentenceTokens) -> Iterator[SentenceEncoding]:
        token_ids, starts, ends, boundaries = tokens
        prefix, suffix = [-1] * len(self._prefix_ids), [-1] * len(self._suffix_ids)
        for window, start_range in self._split_into_windows(len(token_ids)):
            mask = boundaries[window]
            if len(start_range) < len(token_ids):
                indexed = enumerate(mask, window.start)
                mask = [bits if index in start_range else bits & ~CAN_START for index, bits in indexed]
            yield SentenceEncoding(
                document_index,
                self._prefix_ids + token_ids[window] + self._suffix_ids,
                [0] * len(prefix) + mask + [0] * len(suffix),
                prefix + starts[window] + suffix,
                prefix + ends[window] + suffix,
            )

    def _split_into_windows(self, token_count: int) -> Iterator[tuple[slice, range]]:
        """Yield each window with the tokens that may start a span in it. The longest span from each of them fits."""
        size, first = self._window_size, 0
        left_context = (size - self.max_entity_tokens) // 4
        while first < token_count:
            start = max(0, min(first - left_context, token_count - size))
            end = token_count if start + size >= token_count else start + size - self.max_entity_tokens
            yield slice(start, start + size), range(first, end)
            first = end


def strip_span(text: str, entity: Entity) -> Span:
    """Return the entity's offsets without the whitespace that annotation tools sometimes include at either end."""
    mention = text[entity.start : entity.end]
    start = entity.end - len(mention.lstrip())
    return start, start + len(mention.strip())
