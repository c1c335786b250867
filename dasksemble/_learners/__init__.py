"""Inspect, fit and predict with one scikit-learn estimator."""
