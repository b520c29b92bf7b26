# The preset behind `npuflow compare`: the comparison's tables, a workbook and the report.
#   npuflow run compare --set input.base=BASE --set input.other=OTHER -o OUT
version: 1
stages:
  - compare
  - xlsx
  - report
  - csv: &written
      tables:
        - compare_sides
        - compare_notes
        - compare_phases
        - compare_overall
        - compare_peak_memory
        - compare_waterfall
        - compare_kernels
        - compare_kernel_cores
        - compare_kernel_shapes
        - compare_operators
        - compare_operator_pairs
        - compare_modules
        - compare_api
        - compare_collectives
        - compare_transfers
        - compare_groups
        - compare_memory
        - problems
  - parquet: *written
