"""Faster routes for exact estimator types. Whatever they decline goes to scikit-learn."""


class ImpreciseError(ArithmeticError):
    """A kernel can't reproduce the learner's own fit on this data."""
