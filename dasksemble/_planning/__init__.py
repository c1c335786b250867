"""Decide which models to fit on which rows. Nothing here runs a graph."""
