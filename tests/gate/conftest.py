import pytest

from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.results.run import Gating
from tests.support.runs import make_run


class Gate:
    """The baseline of the model `tiny`, in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.yaml_path = folder / "tiny" / "0-shot.yaml"
        self.record_path = folder / "tiny" / "0-shot.record.json"

    def write(self, text):
        self.yaml_path.parent.mkdir(parents=True, exist_ok=True)
        self.yaml_path.write_text(text)

    def options(self, **options):
        return Gating(str(self.folder), **options)

    def judge(self, *sections, **fields):
        """Takes the gate's options, and the fields of a run."""
        options = {key: fields.pop(key) for key in Gating.__dataclass_fields__ if key in fields}
        (judgement,) = gate_run(make_run(*sections, **fields), self.options(**options))
        return judgement

    def record(self, *sections, **fields):
        judgement = self.judge(*sections, update=True, **fields)
        assert not judgement.failed, judgement
        return judgement

    def verdicts(self, *sections, **fields):
        return {verdict.name: verdict for verdict in self.judge(*sections, **fields).verdicts}

    def reasons(self, *sections, **fields):
        """Each verdict as `status: reason`, or as one word where the two are the same."""
        return {
            name: ": ".join(dict.fromkeys((verdict.status, verdict.reason)))
            for name, verdict in self.verdicts(*sections, **fields).items()
        }


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "baselines")
