"""Reporting verdicts as tests. They are made after the last item, when every result is in."""

import warnings
from collections.abc import Sequence
from typing import Literal

import pytest

from pytest_vlmcomp.gate.verdict import Judgement, Verdict


class InconclusiveDropWarning(pytest.PytestWarning):
    """A drop past the tolerance that is not significant."""


def report_verdicts(session: pytest.Session, judgements: Sequence[Judgement]) -> None:
    named = [
        (f"gate::{judgement.model}::{judgement.mode}::{verdict.name}", verdict)
        for judgement in judgements
        for verdict in judgement.verdicts
    ]
    if session.testscollected:  # A -k that matches nothing must still exit 5.
        session.testscollected += len(named)
    for nodeid, verdict in named:
        _report(session.config, nodeid, verdict)


def report_failure(session: pytest.Session, name: str, message: str) -> None:
    session.testscollected += 1
    _report(session.config, f"gate::{name}", Verdict(name, "failed", "", message))


def _report(config: pytest.Config, nodeid: str, verdict: Verdict) -> None:
    location = ("gate", None, nodeid.removeprefix("gate::").replace("::", " "))
    properties: list[tuple[str, object]] = [("verdict", verdict.message)]
    config.hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    phases: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
    for when in phases:
        report = pytest.TestReport(
            nodeid, location, {}, "passed", None, when, (), 0, 0, 0, properties
        )
        if when == "call" and verdict.status == "failed":
            report.outcome, report.longrepr = "failed", verdict.message
        elif when == "call" and verdict.status == "skipped":
            report.outcome, report.longrepr = "skipped", ("gate", 0, f"Skipped: {verdict.message}")
        config.hook.pytest_runtest_logreport(report=report)
    if verdict.status == "inconclusive":
        warning = InconclusiveDropWarning(verdict.message)
        message = warnings.WarningMessage(warning, InconclusiveDropWarning, "gate", 0)
        config.hook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": message,
                "when": "runtest",
                "nodeid": nodeid,
                "location": None,
            }
        )
    config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
