"""BERT+MCNN (Hafiane et al.): convolutions over the sentence, pooled, then an MLP."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta
from torch import Tensor

from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationConfig, EncoderRelationModel
from bertre.models.layers import Head, PairBatch, PooledConvolution, Pooling, build_hidden_layer
from bertre.models.recipes import HAFIANE_CONVOLUTION_CONFIG, HAFIANE_RECIPE
from bertre.utils.validation import PositiveInt

KernelSizes = Annotated[Sequence[PositiveInt], Meta(min_length=1)]


class BertMCNNConfig(EncoderRelationConfig):
    """The config of `mcnn`.

    Args:
        kernel_sizes: The kernel size of each convolution.
        channels: The number of output channels of each convolution.
        channel_multiplier: Replaces `channels` with this multiple of the input width (the paper's "filters").
        pooling: "max" or "mean", over the tokens.
        mlp_size: The size of the hidden layer before the classifier.
    """

    model_type = "bertre-mcnn"

    kernel_sizes: KernelSizes = (3, 5, 7)
    channels: PositiveInt = 128
    channel_multiplier: PositiveInt | None = None
    pooling: Pooling = "max"
    mlp_size: PositiveInt = 100

    def build_convolution(self, input_width: int) -> PooledConvolution:
        """Create the convolutions that these fields describe.

        Args:
            input_width: The size of each input state.

        Returns:
            The layer.
        """
        channels = self.channel_multiplier * input_width if self.channel_multiplier else self.channels
        return PooledConvolution(input_width, kernel_sizes=self.kernel_sizes, channels=channels, pooling=self.pooling)


class MCNNHead(Head):
    def __init__(self, config: BertMCNNConfig) -> None:
        super().__init__()
        self.width = config.mlp_size
        self.convolution = config.build_convolution(config.encoder_width)
        self.mlp = build_hidden_layer(self.convolution.width, self.width, config.dropout)

    def forward(self, pairs: PairBatch) -> Tensor:
        return self.mlp(self.convolution(*pairs.gather_sequences()))


class BertMCNNForRelationClassification(EncoderRelationModel):
    """The `mcnn` architecture: pooled convolutions over the sequence, then a hidden layer.

    Args:
        config: A `BertMCNNConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertMCNNConfig
    head_class = MCNNHead
    citation = f"{HAFIANE_PAPER}."
    paper_recipe = HAFIANE_RECIPE.with_config(**HAFIANE_CONVOLUTION_CONFIG)
