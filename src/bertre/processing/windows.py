"""Selection of the tokens around a pair that fit the maximum sequence length."""

import numpy as np

TokenSpans = tuple[int, int, int, int]
"""Head start, head end, tail start and tail end: half-open token indices that include the markers."""

Window = tuple[tuple[int, int], ...]
"""The half-open token ranges that are concatenated to form a sequence."""

# When cropping, an entity's own tokens are kept at this many times the distance of context tokens.
_ENTITY_DISTANCE_FACTOR = 4


def find_shared_window(spans: TokenSpans, token_count: int, max_tokens: int) -> Window | None:
    """Return the window of a fixed grid in which the pair is most central, or None if an entity fits in none.

    The grid is independent of the requested pairs, so neighbouring pairs share a window without affecting each
    other's scores. A distant pair gets one range of half the size around each entity.
    """
    if (start := _find_grid_start(min(spans), max(spans), token_count, max_tokens, max_tokens // 4)) is not None:
        return ((start, start + max_tokens),)
    size = max_tokens // 2
    first, second = (_find_grid_start(*span, token_count, size, size // 2) for span in sorted([spans[:2], spans[2:]]))
    if first is None or second is None:
        return None
    if second <= first + size:
        return ((min(first, second), max(first, second) + size),)
    return (first, first + size), (second, second + size)


def map_spans_to_window(window: Window, spans: TokenSpans) -> TokenSpans:
    """Return `spans` as indices into the concatenated ranges of a shared window."""
    (start, end), (last_start, _) = window[0], window[-1]
    head_shift, tail_shift = (-start if index < end else end - start - last_start for index in (spans[0], spans[2]))
    return spans[0] + head_shift, spans[1] + head_shift, spans[2] + tail_shift, spans[3] + tail_shift


def crop_around_markers(spans: TokenSpans, token_count: int, max_tokens: int) -> tuple[Window, TokenSpans]:
    """Return the window of the `max_tokens` tokens nearest to the four markers, and `spans` within it."""
    markers = np.array([spans[0], spans[1] - 1, spans[2], spans[3] - 1])
    indices = np.unique(np.clip(markers[:, None] + np.arange(-max_tokens, max_tokens), 0, token_count - 1))
    distances = np.abs(indices[:, None] - markers).min(axis=1).astype(float)
    is_entity = ((indices >= spans[0]) & (indices < spans[1])) | ((indices >= spans[2]) & (indices < spans[3]))
    distances[is_entity] /= _ENTITY_DISTANCE_FACTOR
    selected = np.sort(indices[np.argsort(distances, kind="stable")[:max_tokens]])
    head_start, head_end, tail_start, tail_end = np.searchsorted(selected, spans).tolist()
    return tuple((index, index + 1) for index in selected.tolist()), (head_start, head_end, tail_start, tail_end)


def shift_spans(spans: TokenSpans, offset: int) -> TokenSpans:
    return spans[0] + offset, spans[1] + offset, spans[2] + offset, spans[3] + offset


def _find_grid_start(first: int, last: int, token_count: int, size: int, stride: int) -> int | None:
    centred_start = round((first + last - size) / 2 / stride) * stride
    start = max(0, min(centred_start, token_count - size))
    return start if start <= first and last <= start + size else None
