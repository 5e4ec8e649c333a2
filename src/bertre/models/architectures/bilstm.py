"""BERT+BiLSTM (Hafiane et al.): the first and last states of a two-layer BiLSTM, then an MLP."""

from torch import Tensor

from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationConfig, EncoderRelationModel
from bertre.models.layers import Head, MaskedBiLSTM, PairBatch, build_hidden_layer, concatenate_end_states
from bertre.models.recipes import HAFIANE_LSTM_CONFIG, HAFIANE_RECIPE
from bertre.utils.validation import PositiveInt, ProperFraction


class BertBiLSTMConfig(EncoderRelationConfig):
    """The config of `bilstm`.

    Args:
        lstm_size: The hidden size of each direction.
        lstm_layers: The number of LSTM layers.
        lstm_dropout: The dropout probability between LSTM layers.
        mlp_size: The size of the hidden layer before the classifier.
    """

    model_type = "bertre-bilstm"

    lstm_size: PositiveInt = 200
    lstm_layers: PositiveInt = 2
    lstm_dropout: ProperFraction = 0.25
    mlp_size: PositiveInt = 100

    def build_lstm(self) -> MaskedBiLSTM:
        """Create the LSTM that these fields describe.

        Returns:
            A layer over the encoder's states.
        """
        return MaskedBiLSTM(
            self.encoder_width, size=self.lstm_size, layer_count=self.lstm_layers, dropout=self.lstm_dropout
        )


class BiLSTMHead(Head):
    def __init__(self, config: BertBiLSTMConfig) -> None:
        super().__init__()
        self.width = config.mlp_size
        self.lstm = config.build_lstm()
        self.mlp = build_hidden_layer(2 * self.lstm.width, self.width, config.dropout)

    def forward(self, pairs: PairBatch) -> Tensor:
        states, mask = pairs.gather_sequences()
        return self.mlp(concatenate_end_states(self.lstm(states, mask), mask))


class BertBiLSTMForRelationClassification(EncoderRelationModel):
    """The `bilstm` architecture: the first and last states of a BiLSTM, then a hidden layer.

    Args:
        config: A `BertBiLSTMConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertBiLSTMConfig
    head_class = BiLSTMHead
    citation = f"{HAFIANE_PAPER}."
    paper_recipe = HAFIANE_RECIPE.with_config(**HAFIANE_LSTM_CONFIG)
