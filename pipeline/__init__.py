"""The engine: config, stage contract, planner, Dask graph and output store. Private."""
