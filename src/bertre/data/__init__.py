"""Documents, sentences and their validation."""
