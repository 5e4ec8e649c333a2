"""The trainer, its arguments and recipes, and the state of a training run on disk."""
