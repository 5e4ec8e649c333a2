"""Loading of a model of any architecture."""

from typing import Any

from transformers import AutoModel

from bertre.models.base import RelationModel
from bertre.models.checkpoints import validate_checkpoint
from bertre.utils.files import PathLike


def resolve_model(model: RelationModel | PathLike, **options: Any) -> RelationModel:
    """Return `model` itself, or load it from a directory or a Hub id with `from_pretrained`'s `options`."""
    if isinstance(model, RelationModel):
        return model
    validate_checkpoint(model, **options)
    return AutoModel.from_pretrained(model, **{"trust_remote_code": False} | options)
