"""BERT with entity starts (Soares et al., as used by Pham): the states of the two opening markers."""

import torch
from torch import Tensor, nn

from bertre.models.citations import PHAM_PAPER
from bertre.models.encoder_model import EncoderRelationConfig, EncoderRelationModel
from bertre.models.layers import Head, PairBatch
from bertre.models.recipes import PHAM_RECIPE


class BertEntityStartConfig(EncoderRelationConfig):
    """The config of `entity-start`.

    Args:
        projection: Whether to add the shared tanh layer that Pham's code has and the paper omits.
    """

    model_type = "bertre-entity-start"

    projection: bool = False


class EntityStartHead(Head):
    def __init__(self, config: BertEntityStartConfig) -> None:
        super().__init__()
        size = config.encoder_width
        self.width = 2 * size
        self.projection = nn.Sequential(nn.Linear(size, size), nn.Tanh()) if config.projection else nn.Identity()

    def forward(self, pairs: PairBatch) -> Tensor:
        return torch.cat([self.projection(pairs.gather_states(pairs.spans[:, column])) for column in (0, 2)], dim=-1)


class BertEntityStartForRelationClassification(EncoderRelationModel):
    """The `entity-start` architecture: the states of the two opening markers.

    Args:
        config: A `BertEntityStartConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertEntityStartConfig
    head_class = EntityStartHead
    citation = f"{PHAM_PAPER}, after Soares et al. (2019)."
    paper_recipe = PHAM_RECIPE
