"""Commands that train and evaluate custom models."""
