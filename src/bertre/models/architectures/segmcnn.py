"""BERT+segMCNN (Hafiane et al.): one convolution for each of the five segments that a pair defines."""

import torch
from torch import Tensor, nn

from bertre.models.architectures.mcnn import BertMCNNConfig, KernelSizes
from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.layers import SEGMENT_COUNT, Head, PairBatch, build_hidden_layer, build_segment_masks
from bertre.models.recipes import HAFIANE_CONVOLUTION_CONFIG, HAFIANE_RECIPE
from bertre.utils.validation import PositiveInt


class BertSegMCNNConfig(BertMCNNConfig):
    """The config of `segmcnn`, which also has the fields of `BertMCNNConfig`.

    Args:
        kernel_sizes: The kernel sizes of each segment's convolutions.
        segment_size: The size of each segment's projection.
    """

    model_type = "bertre-segmcnn"

    kernel_sizes: KernelSizes = (3,)
    segment_size: PositiveInt = 100


class SegMCNNHead(Head):
    def __init__(self, config: BertSegMCNNConfig) -> None:
        super().__init__()
        self.width = config.mlp_size
        convolutions = [config.build_convolution(config.encoder_width) for _ in range(SEGMENT_COUNT)]
        self.convolutions = nn.ModuleList(convolutions)
        self.projections = nn.ModuleList(nn.Linear(layer.width, config.segment_size) for layer in convolutions)
        joined_width = SEGMENT_COUNT * config.segment_size
        self.mlp = nn.Sequential(
            nn.LayerNorm(joined_width),
            build_hidden_layer(joined_width, self.width, config.dropout),
            nn.LayerNorm(self.width),
        )

    def forward(self, pairs: PairBatch) -> Tensor:
        states, mask = pairs.gather_sequences()
        branches = zip(
            self.convolutions, self.projections, build_segment_masks(pairs.get_positions(), pairs.spans), strict=True
        )
        segments = [project(convolve(states, segment & mask)) for convolve, project, segment in branches]
        return self.mlp(torch.cat(segments, dim=-1))


class BertSegMCNNForRelationClassification(EncoderRelationModel):
    """The `segmcnn` architecture: one convolution for each of the five segments that a pair defines.

    Args:
        config: A `BertSegMCNNConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertSegMCNNConfig
    head_class = SegMCNNHead
    has_final_dropout = False
    citation = f"{HAFIANE_PAPER}."
    paper_recipe = HAFIANE_RECIPE.with_config(**HAFIANE_CONVOLUTION_CONFIG)
