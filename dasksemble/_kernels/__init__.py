"""Faster routes for exact estimator types. Whatever they decline goes to scikit-learn."""
