"""Conversion of candidate pairs to tensors: markers, windows, features, collation and batching."""
