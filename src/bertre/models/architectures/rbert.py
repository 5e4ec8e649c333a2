"""R-BERT (Wu and He, as used by Pham): the first token's state and the mean state of each entity."""

import torch
from torch import Tensor, nn

from bertre.models.citations import PHAM_PAPER
from bertre.models.encoder_model import EncoderRelationConfig, EncoderRelationModel
from bertre.models.layers import Head, PairBatch, build_span_mask, compute_masked_mean
from bertre.models.recipes import PHAM_RECIPE


class RBertConfig(EncoderRelationConfig):
    """The config of `rbert`, which has only the fields that all architectures share."""

    model_type = "bertre-rbert"


class RBertHead(Head):
    def __init__(self, config: RBertConfig) -> None:
        super().__init__()
        size = config.encoder_width
        self.width = 3 * size
        self.sentence, self.entity = (
            nn.Sequential(nn.Dropout(config.dropout), nn.Tanh(), nn.Linear(size, size)) for _ in range(2)
        )

    def forward(self, pairs: PairBatch) -> Tensor:
        states, _ = pairs.gather_sequences()
        masks = (build_span_mask(pairs.get_positions(), *span.unbind(-1)) for span in pairs.spans.split(2, dim=-1))
        head, tail = (self.entity(compute_masked_mean(states, mask)) for mask in masks)
        return torch.cat([self.sentence(pairs.gather_first_states()), head, tail], dim=-1)


class RBertForRelationClassification(EncoderRelationModel):
    """The `rbert` architecture: the state of the first token and the mean state of each entity.

    Args:
        config: A `RBertConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = RBertConfig
    head_class = RBertHead
    citation = f"{PHAM_PAPER}, after Wu and He (2019)."
    paper_recipe = PHAM_RECIPE
