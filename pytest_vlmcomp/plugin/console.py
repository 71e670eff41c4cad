"""What pytest reports: verdicts as tests, less of its own output, and the run's summary."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import pytest

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.plugin.exchange import RESULT
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.reports.view import gate_id

UNSCORED = "vlmcomp_unscored"
"""Marks the report of an item that failed because its example could not be scored."""
_GATE = "gate::"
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
        if report.nodeid.startswith(_GATE):
            return report.outcome, "", ""
        if hasattr(report, UNSCORED) or (report.passed and hasattr(report, RESULT)):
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
                if not str(getattr(report, "nodeid", "")).startswith(_GATE)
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


def report_verdicts(config: pytest.Config, judgements: Sequence[Judgement]) -> None:
    for judgement in judgements:
        for verdict in judgement.verdicts:
            _report(config, one_line(gate_id(judgement, verdict)), verdict.status, verdict.message)


def report_failure(config: pytest.Config, message: str) -> None:
    _report(config, f"{_GATE}run", "failed", message)


def _report(config: pytest.Config, nodeid: str, status: str, message: str) -> None:
    """Report a test that was never collected, since a verdict needs every other test's result."""
    location = ("gate", None, nodeid.removeprefix(_GATE).replace("::", " "))
    message = for_log(message)
    # The terminal would take the id for a path, and the summary gives the verdicts anyway.
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    start = config.pluginmanager.subset_hook_caller("pytest_runtest_logstart", [terminal])
    start(nodeid=nodeid, location=location)
    for when in ("setup", "call", "teardown"):
        report = pytest.TestReport(nodeid, location, {}, "passed", None, when)
        report.user_properties.append(("verdict", message))
        if when == "call" and status == "failed":
            report.outcome, report.longrepr = "failed", message
        elif when == "call" and status == "skipped":
            report.outcome, report.longrepr = "skipped", ("gate", 0, f"Skipped: {message}")
        config.hook.pytest_runtest_logreport(report=report)
    config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def quieten(config: pytest.Config) -> None:
    """Without -v, leave out pytest's header and the libraries' warnings. -W still shows those."""
    if config.get_verbosity() <= 0:
        config.option.no_header = True
        config.addinivalue_line("filterwarnings", f"ignore:::({_LIBRARIES}).*")


def uncaptured(config: pytest.Config) -> AbstractContextManager[object]:
    """Lets a download's progress bar through to a person, but not into a log."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    is_watched = manager and terminal and terminal.isatty()
    return manager.global_and_fixture_disabled() if manager and is_watched else nullcontext()


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except VlmcompError as error:
        raise pytest.UsageError(for_log(str(error))) from None
