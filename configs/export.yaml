# The preset behind `npuflow export`: the vendor's CSVs, and their main tables as Parquet.
#   npuflow run export -i DUMP -o OUT
version: 1
prefer: raw
stages:
  - decode
  - batch_id
  - task_join
  - pmu_merge
  - wait_time
  - statistics
  - samples
  - ranges
  - csv:
      tables:
        - kernels
        - counters
        - tasks
        - op_statistic
        - api_statistic
        - communication_statistic
        - problems
        - profile_names
  - parquet:
      tables:
        - kernels
        - counters
        - tasks
        - op_statistic
        - api_statistic
        - communication_statistic
        - samples
        - ranges
        - problems
