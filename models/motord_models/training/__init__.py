"""Training and scoring. Only the modules that need PyTorch or scikit-learn import them."""
