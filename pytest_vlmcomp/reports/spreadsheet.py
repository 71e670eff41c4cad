from pytest_vlmcomp.reports.printable import for_spreadsheet as as_text

__all__ = ["as_text"]
