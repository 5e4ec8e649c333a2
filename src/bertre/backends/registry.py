"""Selection of the backend for a model."""

from bertre.backends.base import Backend
from bertre.backends.openvino import OpenVinoBackend
from bertre.backends.pytorch import TorchBackend
from bertre.models.base import RelationModel
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.exported import ExportedForRelationClassification
from bertre.runtime.precision import Precision


def create_backend(model: RelationModel, precision: Precision) -> Backend:
    """Return the backend for `model`, which is an item of `get_weighted_members()`."""
    if isinstance(model, ExportedForRelationClassification):
        return OpenVinoBackend(model, precision)
    if isinstance(model, EncoderRelationModel):
        return TorchBackend(model, precision)
    raise TypeError(f"{type(model).__name__} has no backend; create one for each of its `get_weighted_members()`")
