"""Reporting verdicts as tests. They are made after the last item, when every result is in."""

from collections.abc import Sequence
from typing import Literal

import pytest

from pytest_vlmcomp.gate.verdict import Judgement, Verdict
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.reports.view import gate_id

PREFIX = "gate::"


def report_verdicts(config: pytest.Config, judgements: Sequence[Judgement]) -> None:
    for judgement in judgements:
        for verdict in judgement.verdicts:
            _report(config, one_line(gate_id(judgement, verdict)), verdict)


def report_failure(config: pytest.Config, message: str) -> None:
    _report(config, f"{PREFIX}run", Verdict("run", "failed", "", message))


def _report(config: pytest.Config, nodeid: str, verdict: Verdict) -> None:
    location = ("gate", None, nodeid.removeprefix(PREFIX).replace("::", " "))
    message = for_log(verdict.message)
    properties: list[tuple[str, object]] = [("verdict", message)]
    # The terminal would take the id for a path, and the summary gives the verdicts anyway.
    plugins = config.pluginmanager
    terminal = [plugins.get_plugin("terminalreporter")]
    plugins.subset_hook_caller("pytest_runtest_logstart", terminal)(
        nodeid=nodeid, location=location
    )
    phases: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
    for when in phases:
        report = pytest.TestReport(
            nodeid, location, {}, "passed", None, when, (), 0, 0, 0, properties
        )
        if when == "call" and verdict.status == "failed":
            report.outcome, report.longrepr = "failed", message
        elif when == "call" and verdict.status == "skipped":
            report.outcome, report.longrepr = "skipped", ("gate", 0, f"Skipped: {message}")
        config.hook.pytest_runtest_logreport(report=report)
    config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
