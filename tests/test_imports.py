import subprocess
import sys

from tests.support.project import ROOT


def test_the_contracts_in_pyproject_hold():
    # In a process of its own, because the linter reconfigures logging and the import path.
    code = "import sys, importlinter.cli as cli; sys.exit(cli.lint_imports(no_cache=True))"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "4 kept" in result.stdout
