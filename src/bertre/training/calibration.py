"""The last step of training: fitting the temperature and the decision thresholds on dev data."""

from collections.abc import Callable

from bertre.evaluation.evaluation import Evaluation
from bertre.evaluation.scores import Scores
from bertre.evaluation.threshold_fitting import fit_threshold
from bertre.models.encoder_model import EncoderRelationModel
from bertre.tasks.entities import EntityMode


def calibrate_model(
    model: EncoderRelationModel, evaluate: Callable[[EntityMode], Evaluation], *, should_fit_thresholds: bool
) -> Scores:
    """Store the fitted values in `model.config`, and return the dev scores that result from them."""
    config, processor = model.config, model.processor

    def apply_threshold(evaluation: Evaluation, mode: EntityMode) -> Evaluation:
        is_enabled = should_fit_thresholds and processor.protocol.candidates == "all"
        if not is_enabled or (threshold := fit_threshold(evaluation, mode)) is None:
            return evaluation
        config.decision_thresholds = thresholds = model.get_decision_thresholds() | {mode: threshold}
        return evaluation.with_thresholds(thresholds)

    config.temperature, config.decision_thresholds = 1.0, None
    evaluation = evaluate("given")
    config.temperature = evaluation.fit_temperature()
    scores = apply_threshold(evaluation.with_temperature(config.temperature), "given").scores
    if processor.entity_task is None:
        return scores
    return {**scores, "end_to_end": apply_threshold(evaluate("predicted"), "predicted").scores}
