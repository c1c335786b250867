"""Solve for a metalearner's weights."""
