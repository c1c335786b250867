"""Predict and score with a fitted ensemble."""
