"""The workbook of a comparison."""

from stages.sinks.xlsx.stage import XLSX

__all__ = ["XLSX"]
