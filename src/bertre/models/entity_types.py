"""Whether a trained model can score entities that have no type."""

from torch import Tensor

from bertre.models.record import ModelRecord
from bertre.processing.processor import RelationProcessor

_MIN_UNTYPED_FRACTION = 0.05


def requires_entity_types(processor: RelationProcessor, record: ModelRecord | None) -> bool:
    """Return True if `record` shows that a model with typed markers saw almost no untyped entity in training."""
    if not processor.has_typed_markers or record is None or record.get("settings", {}).get("entity_type_mask_rate"):
        return False
    if counts := record.get("argument_counts"):
        return counts["untyped"] < _MIN_UNTYPED_FRACTION * counts["all"]
    statistics = record.get("data", {})
    entity_count, typed_count = statistics.get("entities", 0), sum(statistics.get("entity_types", {}).values())
    return entity_count - typed_count < _MIN_UNTYPED_FRACTION * entity_count


def count_arguments(processor: RelationProcessor, record: ModelRecord, input_ids: Tensor, pair_spans: Tensor) -> None:
    """Add the heads of a training batch, and those of them that have untyped markers, to `record`."""
    marker_ids, counts = processor.get_untyped_marker_ids(), record.setdefault("argument_counts", {})
    starts, ends = pair_spans[..., 0], pair_spans[..., 1]
    is_marked = is_untyped = ends - starts > 1  # Padding and placeholder pairs have no markers.
    for offset, marker_id in enumerate(marker_ids):
        is_untyped = is_untyped & (input_ids.gather(1, (starts + offset) % input_ids.shape[1]) == marker_id)
    for name, mask in (("all", is_marked), ("untyped", is_untyped)):
        counts[name] = counts.get(name, 0) + int(mask.sum())
