"""Turn a plan into a Dask graph, and run it."""
