"""Installed but not asked for, the plugin changes nothing."""

import pytest

from tests.support.project import ENCODER, output

OWN_OPTION = "def pytest_addoption(parser):\n    parser.addoption('--model')\n"


def test_nothing_heavy_is_imported(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            assert not {"torch", "numpy", "PIL", "pydantic", "yaml"} & sys.modules.keys()
            assert {name for name in sys.modules if name.startswith("pytest_vlmcomp.")} == {
                "pytest_vlmcomp.plugin",
                "pytest_vlmcomp.plugin.entry",
                "pytest_vlmcomp.plugin.options",
            }
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    assert not (pytester.path / ".vlmcomp").exists()


@pytest.mark.parametrize("conftest", ["conftest.py", "tests/deep/conftest.py"])
def test_a_project_keeps_its_own_model_option(project, conftest, workers):
    project.write(conftest, OWN_OPTION)
    project.write(
        "tests/deep/test_own.py",
        "def test_own(request):\n    assert request.config.getoption('model') == 'resnet'\n",
    )
    project.run("--model", "resnet", *workers, model=None, paths=["tests/deep"]).assert_outcomes(
        passed=1
    )


def test_the_long_name_works_beside_a_projects_option(project):
    project.write("conftest.py", OWN_OPTION)
    result = project.run()
    assert result.ret == 4
    assert "use --vlm-model" in output(result)
    assert project.run(f"--vlm-model={ENCODER}", model=None).ret == 0


def test_a_bare_pytest_still_runs_a_projects_ordinary_tests(project):
    project.write("tests/test_own.py", "def test_own(): pass")
    project.run(model=None, paths=()).assert_outcomes(passed=1, skipped=1)
    for gate in ("--vlm-strict", "--vlm-no-worse-than=0", "--vlm-against="):
        assert project.run(gate, model=None, paths=()).ret == 4
