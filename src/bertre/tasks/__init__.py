"""Schemas, protocols, candidate pairs, coverage and aggregation."""
