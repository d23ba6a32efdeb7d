"""Generating and scoring on a Dask cluster. Only the driver writes to the run's folder."""
