"""Errors, atomic files, the output manifest, options and templates."""
