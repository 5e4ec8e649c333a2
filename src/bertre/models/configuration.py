"""The base class of every model's config."""

from typing import Any

from transformers import PreTrainedConfig

from bertre.models.record import ModelRecord
from bertre.utils.pretrained import FORMAT_VERSION, MODEL_TYPE_PREFIX, check_format_version


class RelationConfig(PreTrainedConfig):
    """The fields that every bertre model has.

    Args:
        format_version: The checkpoint format. A newer one than this release reads is refused.
        record: The settings, data statistics and scores that the model card reports.
    """

    format_version: int = FORMAT_VERSION
    record: ModelRecord | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_format_version(self.format_version)
        self.format_version = FORMAT_VERSION  # The fields that an older checkpoint lacks default to its behaviour.
        super().__post_init__(**kwargs)

    @property
    def architecture(self) -> str:
        """The name that the `architecture` option takes, or "ensemble" or "exported"."""
        return self.model_type.removeprefix(MODEL_TYPE_PREFIX)
