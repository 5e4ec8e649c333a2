# The public names. `lazy_loader` reads this file at run time, as type checkers and IDEs do.
from .corpora.loading import load_corpus as load_corpus
from .data.documents import ConceptRelation as ConceptRelation
from .data.documents import Document as Document
from .data.documents import Entity as Entity
from .data.documents import Relation as Relation
from .data.report import InputReport as InputReport
from .evaluation.evaluation import Evaluation as Evaluation
from .evaluation.metric import RelationMetric as RelationMetric
from .experiments.comparison import Comparison as Comparison
from .experiments.distillation import DistillationJob as DistillationJob
from .experiments.job import TrainingJob as TrainingJob
from .formats import ReadOptions as ReadOptions
from .formats import load_documents as load_documents
from .formats import read_documents as read_documents
from .formats import render as render
from .formats import to_dataframe as to_dataframe
from .formats import write_documents as write_documents
from .inference.corpus_run import predict_corpus as predict_corpus
from .inference.export import export_model as export_model
from .inference.pipeline import RelationClassificationPipeline as RelationClassificationPipeline
from .inference.predictor import Predictor as Predictor
from .models.architectures.bilstm import BertBiLSTMConfig as BertBiLSTMConfig
from .models.architectures.bilstm import BertBiLSTMForRelationClassification as BertBiLSTMForRelationClassification
from .models.architectures.bilstm_mcnn_linear import BertBiLSTMMCNNLinearConfig as BertBiLSTMMCNNLinearConfig
from .models.architectures.bilstm_mcnn_linear import (
    BertBiLSTMMCNNLinearForRelationClassification as BertBiLSTMMCNNLinearForRelationClassification,
)
from .models.architectures.bilstm_mcnn_parallel import BertBiLSTMMCNNParallelConfig as BertBiLSTMMCNNParallelConfig
from .models.architectures.bilstm_mcnn_parallel import (
    BertBiLSTMMCNNParallelForRelationClassification as BertBiLSTMMCNNParallelForRelationClassification,
)
from .models.architectures.entity_start import BertEntityStartConfig as BertEntityStartConfig
from .models.architectures.entity_start import (
    BertEntityStartForRelationClassification as BertEntityStartForRelationClassification,
)
from .models.architectures.mcnn import BertMCNNConfig as BertMCNNConfig
from .models.architectures.mcnn import BertMCNNForRelationClassification as BertMCNNForRelationClassification
from .models.architectures.mlp import BertMLPConfig as BertMLPConfig
from .models.architectures.mlp import BertMLPForRelationClassification as BertMLPForRelationClassification
from .models.architectures.one_pass import BertOnePassConfig as BertOnePassConfig
from .models.architectures.one_pass import BertOnePassForRelationClassification as BertOnePassForRelationClassification
from .models.architectures.rbert import RBertConfig as RBertConfig
from .models.architectures.rbert import RBertForRelationClassification as RBertForRelationClassification
from .models.architectures.segmcnn import BertSegMCNNConfig as BertSegMCNNConfig
from .models.architectures.segmcnn import BertSegMCNNForRelationClassification as BertSegMCNNForRelationClassification
from .models.base import RelationModel as RelationModel
from .models.encoder_model import EncoderRelationConfig as EncoderRelationConfig
from .models.encoder_model import EncoderRelationModel as EncoderRelationModel
from .models.ensemble import EnsembleConfig as EnsembleConfig
from .models.ensemble import EnsembleForRelationClassification as EnsembleForRelationClassification
from .models.registry import AutoModelForRelationClassification as AutoModelForRelationClassification
from .processing.processor import RelationProcessor as RelationProcessor
from .runtime.tuning import tune_process as tune_process
from .tasks.inspection import inspect_documents as inspect_documents
from .tasks.protocol import Protocol as Protocol
from .tasks.schema import Schema as Schema
from .training.arguments import RelationTrainingArguments as RelationTrainingArguments
from .training.trainer import RelationTrainer as RelationTrainer
from .utils.errors import BertreError as BertreError

__version__: str
