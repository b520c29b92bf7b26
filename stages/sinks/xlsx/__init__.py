"""The workbook of a comparison."""

from stages.sinks.xlsx.xlsx_stage import XLSX

__all__ = ["XLSX"]
