"""Train a relation classifier. Takes the same arguments as `bertre train`; copy it to change a step.

accelerate launch examples/run_re.py --model_name_or_path sentence-transformers/all-MiniLM-L6-v2 \
    --architecture segmcnn --dataset_name chemprot-13 --output_dir runs/segmcnn
python examples/run_re.py config.json
"""

import json

from bertre import TrainingJob
from bertre.console import command_line_messages


def main() -> None:
    job = TrainingJob.from_command_line()
    splits = job.load_splits()  # {"train": [Document, ...], "validation": ..., "test": ...}
    model = job.build_model(splits)  # a PreTrainedModel, with its tokenizer, markers and schema in `model.processor`
    trainer = job.build_trainer(model, splits)  # a transformers.Trainer with the architecture's recipe

    trainer.train(resume_from_checkpoint=job.begin(trainer))

    scores = job.finish(trainer, splits)  # scores the test split, saves the model and its card, and pushes if asked
    if trainer.is_world_process_zero():
        print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    with command_line_messages():
        main()
