# The preset behind `npuflow export`: the vendor's CSVs, and the tables of the five usual ones as Parquet.
#   npuflow run configs/export.yaml -i DUMP -o OUT
version: 1
prefer: raw
stages:
  - decode
  - batch_id
  - task_join
  - pmu_merge
  - wait_time
  - statistics
  - csv: &written
      tables:
        - kernels
        - counters
        - tasks
        - op_statistic
        - api_statistic
        - communication_statistic
        - problems
  - parquet: *written
