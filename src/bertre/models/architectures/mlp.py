"""BERT+MLP (Hafiane et al.): one hidden layer on the first token's state."""

from torch import Tensor

from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationConfig, EncoderRelationModel
from bertre.models.layers import Head, PairBatch, build_hidden_layer
from bertre.models.recipes import HAFIANE_RECIPE
from bertre.utils.validation import PositiveInt


class BertMLPConfig(EncoderRelationConfig):
    """The config of `mlp`.

    Args:
        mlp_size: The size of the hidden layer before the classifier.
    """

    model_type = "bertre-mlp"

    mlp_size: PositiveInt = 100


class MLPHead(Head):
    def __init__(self, config: BertMLPConfig) -> None:
        super().__init__()
        self.width = config.mlp_size
        self.mlp = build_hidden_layer(config.encoder_width, self.width, config.dropout)

    def forward(self, pairs: PairBatch) -> Tensor:
        return self.mlp(pairs.gather_first_states())


class BertMLPForRelationClassification(EncoderRelationModel):
    """The `mlp` architecture: one hidden layer on the state of the first token.

    Args:
        config: A `BertMLPConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertMLPConfig
    head_class = MLPHead
    citation = f"{HAFIANE_PAPER}."
    paper_recipe = HAFIANE_RECIPE
