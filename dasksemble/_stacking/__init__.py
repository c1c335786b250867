"""Assemble level one from the models' predictions, and fit the metalearner on it."""
