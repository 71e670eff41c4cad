"""Keeping pytest's own output short, and ending it with the run's summary."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.plugin.exchange import ATTRIBUTE
from pytest_vlmcomp.plugin.gate_items import PREFIX
from pytest_vlmcomp.reports.printable import for_log

UNSCORED = "vlmcomp_unscored"
"""Marks the report of an item that failed because its example could not be scored."""
_LIBRARIES = "torch|transformers|open_clip|timm|peft|accelerate|huggingface_hub|datasets|importlib"


class Console:
    def __init__(self) -> None:
        self.shown: list[str] = []
        """What `--vlm-show` printed."""
        self.summary = ""
        """Its first line is the title."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Count examples and verdicts, but print no dot or letter for them."""
        if report.when != "call" or hasattr(report, "wasxfail"):
            return None
        if report.nodeid.startswith(PREFIX):
            return report.outcome, "", ""
        if hasattr(report, UNSCORED) or (report.passed and hasattr(report, ATTRIBUTE)):
            return report.outcome, "", report.outcome.upper()
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """Hide from pytest's sections what our summary reports, but keep it in the final count."""
        stats = terminalreporter.stats
        everything, is_brief = dict(stats), terminalreporter.verbosity <= 0
        for category, reports in everything.items() if self.summary else ():
            stats[category] = [
                report
                for report in reports
                if not str(getattr(report, "nodeid", "")).startswith(PREFIX)
                and not (is_brief and hasattr(report, UNSCORED))
            ]
        try:
            yield
        finally:
            stats.update(everything)
        title, _, body = self.summary.partition("\n")
        if text := "\n\n".join(filter(None, [*map(for_log, self.shown), body])):
            terminalreporter.section(f"vlmcomp: {title}" if title else "vlmcomp")
            terminalreporter.write_line(text)


def quieten(config: pytest.Config) -> None:
    """Without -v, leave out pytest's header and the libraries' warnings. -W still shows those."""
    if config.get_verbosity() <= 0:
        config.option.no_header = True
        config.addinivalue_line("filterwarnings", f"ignore:::({_LIBRARIES}).*")


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except VlmcompError as error:
        raise pytest.UsageError(for_log(str(error))) from None
