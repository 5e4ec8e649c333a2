"""BERT+BiLSTM-MCNN, linear (Hafiane et al.): the convolutions read the BiLSTM's states."""

from torch import Tensor

from bertre.models.architectures.bilstm import BertBiLSTMConfig
from bertre.models.architectures.mcnn import BertMCNNConfig
from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.layers import Head, PairBatch, build_hidden_layer
from bertre.models.recipes import HAFIANE_CONVOLUTION_CONFIG, HAFIANE_LSTM_CONFIG, HAFIANE_RECIPE


class BertBiLSTMMCNNLinearConfig(BertBiLSTMConfig, BertMCNNConfig):
    """The config of `bilstm-mcnn-linear`, with the fields of `BertBiLSTMConfig` and `BertMCNNConfig`."""

    model_type = "bertre-bilstm-mcnn-linear"


class LinearHead(Head):
    def __init__(self, config: BertBiLSTMMCNNLinearConfig) -> None:
        super().__init__()
        self.width = config.mlp_size
        self.lstm = config.build_lstm()
        self.convolution = config.build_convolution(self.lstm.width)
        self.mlp = build_hidden_layer(self.convolution.width, self.width, config.dropout)

    def forward(self, pairs: PairBatch) -> Tensor:
        states, mask = pairs.gather_sequences()
        return self.mlp(self.convolution(self.lstm(states, mask), mask))


class BertBiLSTMMCNNLinearForRelationClassification(EncoderRelationModel):
    """The `bilstm-mcnn-linear` architecture: pooled convolutions over the states of a BiLSTM.

    Args:
        config: A `BertBiLSTMMCNNLinearConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertBiLSTMMCNNLinearConfig
    head_class = LinearHead
    citation = f"{HAFIANE_PAPER}."
    paper_recipe = HAFIANE_RECIPE.with_config(**HAFIANE_CONVOLUTION_CONFIG, **HAFIANE_LSTM_CONFIG)
