"""The stages that write files: CSV, Parquet, the report, the timeline and the workbook."""
