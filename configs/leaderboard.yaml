# The preset behind `npuflow leaderboard`: variants of a kernel or a model, ranked by kernel time.
#   npuflow run leaderboard -i VARIANTS -o OUT
version: 1
stages:
  - leaderboard
  - report
  - csv: &written
      tables:
        - leaderboard
        - leaderboard_variants
        - leaderboard_counters
        - leaderboard_notes
        - problems
  - parquet: *written
