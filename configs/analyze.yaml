# The preset behind `npuflow analyze`: the export, every analysis, the advice and the report.
#   npuflow run analyze -i PROFILES -o OUT
version: 1
stages:
  # A raw dump goes through these five. For an exported profile, `load` stands in for them.
  - decode
  - batch_id
  - task_join
  - pmu_merge
  - wait_time
  - framework
  - metadata
  - structure
  - samples
  - ranges
  - op_tree
  - statistics
  - clock_skew
  - breakdown
  - efficiency
  - communication
  - segments
  - layers
  - advisor
  - cluster
  - critical_path
  - report
  - csv
  - parquet
