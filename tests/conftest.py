import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from _pytest.pytester import SysModulesSnapshot

from tests.support.file_server import serving_downloads
from tests.support.project import ROOT, Project


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    """No test reads the user's caches or settings, or downloads a data set by accident."""
    monkeypatch.setenv("VLMCOMP_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("VLMCOMP_OFFLINE", "1")
    # pytester moves HOME, which would hide the downloaded weights.
    monkeypatch.setenv("HF_HOME", HF_HOME)
    settings = "VLMCOMP_DATA", "OPENAI_BASE_URL", "OPENAI_API_KEY", "GITHUB_STEP_SUMMARY", "CI"
    for name in settings:
        monkeypatch.delenv(name, raising=False)
    # Or each of hundreds of processes would compile the package and pytest's plugins again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


HF_HOME = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))


@pytest.fixture(scope="session", autouse=True)
def _libraries_stay_imported():
    """pytester unloads what a test imported, and torch cannot be imported twice."""
    restore = SysModulesSnapshot.restore
    installed = sys.prefix, sys.base_prefix, str(ROOT)

    def keeping_libraries(snapshot):
        kept = {
            name: module
            for name, module in sys.modules.items()
            if str(getattr(module, "__dict__", {}).get("__file__") or sys.prefix).startswith(
                installed
            )
        }
        restore(snapshot)
        sys.modules.update(kept)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SysModulesSnapshot, "restore", keeping_libraries)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `data/`, `reference/` and `tools/`."""
    folder = os.environ.get("VLMCOMP_TEST_DATA")
    if not folder:
        pytest.skip("VLMCOMP_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and os.environ.get("VLMCOMP_TEST_DATA")
        and item.get_closest_marker("real_data")
    ):
        report.outcome = "failed"
        report.longrepr = f"Skipped although VLMCOMP_TEST_DATA is set: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    """One line on what was skipped. Each reason says what the tests need."""
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        parts = ", ".join(f"{count} ({reason})" for reason, count in reasons.most_common())
        how = "docs/architecture.md#the-projects-tests says how to run them."
        terminalreporter.write_line(f"Skipped {parts}. {how}")


@pytest.fixture
def project(pytester, monkeypatch):
    project = Project(pytester, monkeypatch)
    project.make_sugarcrepe()
    return project


@pytest.fixture(params=["serial", "xdist"])
def workers(request):
    return ("-n", "2") if request.param == "xdist" else ()


@pytest.fixture
def server(monkeypatch):
    with serving_downloads(monkeypatch) as server:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield server
