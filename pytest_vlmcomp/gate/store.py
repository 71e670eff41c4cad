"""Import these from `verdict`."""

from pytest_vlmcomp.gate.verdict import VERDICTS, read_judgements, write_judgements

__all__ = ["VERDICTS", "read_judgements", "write_judgements"]
