"""Solve for a metalearner's weights.

Throughout, F holds the models' scores: rows x models, or rows x models x classes. A model has
one weight in either case.
"""
