"""Scores, calibration, significance tests and reports."""
