"""Objectives, and the decoding of logits into relations."""
