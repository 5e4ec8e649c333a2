"""Prediction: the predictor, the pipeline and corpus runs."""
