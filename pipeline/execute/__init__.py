"""Running a plan: on threads, processes, a Dask cluster or Slurm."""
