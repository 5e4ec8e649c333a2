"""BERT+BiLSTM-MCNN, parallel (Hafiane et al.): both read the encoder, and their outputs are joined."""

import torch
from torch import Tensor

from bertre.models.architectures.bilstm import BertBiLSTMConfig
from bertre.models.architectures.mcnn import BertMCNNConfig
from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.layers import Head, PairBatch, build_hidden_layer, concatenate_end_states
from bertre.models.recipes import HAFIANE_CONVOLUTION_CONFIG, HAFIANE_LSTM_CONFIG, HAFIANE_RECIPE


class BertBiLSTMMCNNParallelConfig(BertBiLSTMConfig, BertMCNNConfig):
    """The config of `bilstm-mcnn-parallel`, with the fields of `BertBiLSTMConfig` and `BertMCNNConfig`."""

    model_type = "bertre-bilstm-mcnn-parallel"


class ParallelHead(Head):
    def __init__(self, config: BertBiLSTMMCNNParallelConfig) -> None:
        super().__init__()
        self.width = config.mlp_size
        self.lstm = config.build_lstm()
        self.convolution = config.build_convolution(config.encoder_width)
        self.mlp = build_hidden_layer(self.convolution.width + 2 * self.lstm.width, self.width, config.dropout)

    def forward(self, pairs: PairBatch) -> Tensor:
        states, mask = pairs.gather_sequences()
        branches = [self.convolution(states, mask), concatenate_end_states(self.lstm(states, mask), mask)]
        return self.mlp(torch.cat(branches, dim=-1))


class BertBiLSTMMCNNParallelForRelationClassification(EncoderRelationModel):
    """The `bilstm-mcnn-parallel` architecture: a BiLSTM and pooled convolutions, with concatenated outputs.

    Args:
        config: A `BertBiLSTMMCNNParallelConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertBiLSTMMCNNParallelConfig
    head_class = ParallelHead
    citation = f"{HAFIANE_PAPER}."
    paper_recipe = HAFIANE_RECIPE.with_config(**HAFIANE_CONVOLUTION_CONFIG, **HAFIANE_LSTM_CONFIG)
