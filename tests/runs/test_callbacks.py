"""Real trainers on a tiny CLIP, which learns the names of four colours."""

import pytest
from PIL import Image

from pytest_vlmcomp import VlmcompError, add_callback, evaluate, read_run
from pytest_vlmcomp.cli.main import main
from tests.support.tiny_contrastive import tiny_clip

COLOURS = ("red", "green", "blue", "yellow")
IMAGES = [Image.new("RGB", (32, 32), colour) for colour in COLOURS]
ROWS = [
    {"image": image, "caption": colour, "negative_caption": other}
    for image, colour in zip(IMAGES, COLOURS, strict=True)
    for other in COLOURS
    if other != colour
]


@pytest.fixture
def load(tmp_path):
    from transformers import AutoModel, AutoProcessor

    folder = tiny_clip(tmp_path / "start")

    def load():
        # Dropout makes the losses depend on the mode and on the random state.
        model = AutoModel.from_pretrained(folder)
        for module in model.modules():
            if isinstance(getattr(module, "dropout", None), float):
                module.dropout = 0.2
        processor = AutoProcessor.from_pretrained(folder)
        batch = processor(text=list(COLOURS), images=IMAGES, padding=True, return_tensors="pt")
        return model.train(), processor, {**batch, "return_loss": True}

    return load


def trainer_for(load, folder, steps=12, callbacks=None, eval_dataset=({},), **arguments):
    from transformers import Trainer, TrainingArguments

    model, processor, batch = load()
    usual = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "logging_steps": 1}
    return Trainer(
        model,
        TrainingArguments(
            folder,
            max_steps=steps,
            learning_rate=2e-3,
            use_cpu=True,
            disable_tqdm=True,
            remove_unused_columns=False,
            **usual | arguments,
        ),
        data_collator=lambda _: dict(batch),
        train_dataset=[{}],
        eval_dataset=eval_dataset,
        processing_class=processor,
        callbacks=callbacks,
    )


def logged(trainer, key):
    return {entry["step"]: entry[key] for entry in trainer.state.log_history if key in entry}


def test_trainer_keeps_the_best_checkpoint_and_trains_as_it_would_have(load, tmp_path):
    plain = trainer_for(load, tmp_path / "plain", save_strategy="no")
    plain.train()
    trainer = trainer_for(
        load, tmp_path / "out", metric_for_best_model="table/all", load_best_model_at_end=True
    )
    add_callback(trainer, ROWS, out=tmp_path / "runs")
    trainer.train()

    assert logged(trainer, "loss") == logged(plain, "loss")
    scores = logged(trainer, "eval_table/all")
    best = max(scores, key=scores.get)
    assert scores[best] > scores[2]
    assert trainer.state.best_model_checkpoint.endswith(f"checkpoint-{best}")
    assert trainer.evaluate()["eval_table/all"] == scores[best]
    runs = {step: str(tmp_path / "runs" / f"step-{step}") for step in scores}
    assert {
        step: read_run(run).metrics["table/all"].accuracy for step, run in runs.items()
    } == scores
    assert main(["report", runs[best]]) == 0
    assert main(["compare", runs[2], runs[best], "--max-drop", "0"]) == 0
    assert main(["compare", runs[best], runs[2], "--max-drop", "0"]) == 1


def test_trainer_stops_early(load, tmp_path):
    from transformers import EarlyStoppingCallback

    stop = [EarlyStoppingCallback(1, early_stopping_threshold=101)]
    trainer = trainer_for(load, tmp_path, callbacks=stop, metric_for_best_model="table/all")
    add_callback(trainer, ROWS)
    assert trainer.train().global_step == 4


def test_several_eval_sets_are_scored_once(load, tmp_path):
    sets = {"first": [{}], "second": [{}], "third": [{}]}
    trainer = trainer_for(load, tmp_path, 4, eval_dataset=sets, metric_for_best_model="table/all")
    add_callback(trainer, ROWS)
    trainer.train()
    assert [e["step"] for e in trainer.state.log_history if "eval_table/all" in e] == [2, 4]
    assert trainer.state.best_metric == max(logged(trainer, "eval_table/all").values())


@pytest.fixture
def load_mixed(load):
    """A bfloat16 backbone with float32 projections, which can run only under autocast."""

    def load_mixed():
        model, processor, batch = load()
        model.text_model.bfloat16()
        model.vision_model.bfloat16()
        return model, processor, batch

    return load_mixed


def test_trainer_with_mixed_dtypes_trains_as_it_would_have(load_mixed, tmp_path):
    from accelerate.state import AcceleratorState

    def train(is_scored):
        AcceleratorState._reset_state(True)
        trainer = trainer_for(load_mixed, tmp_path, 4, bf16=True, save_strategy="no")
        if is_scored:
            add_callback(trainer, ROWS)
        trainer.train()
        return trainer

    try:
        scored = train(True)
        assert list(logged(scored, "eval_table/all")) == [2, 4]
        assert logged(scored, "loss") == logged(train(False), "loss")
    finally:
        AcceleratorState._reset_state(True)


def test_lightning_with_mixed_dtypes_and_the_modules_own_methods(load_mixed):
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.clip, self.processor, self.batch = load_mixed()

        def encode_images(self, images):
            inputs = self.processor(images=images, return_tensors="pt")
            return self.clip.get_image_features(**inputs).pooler_output

        def encode_texts(self, texts):
            inputs = self.processor(text=texts, padding=True, return_tensors="pt")
            return self.clip.get_text_features(**inputs).pooler_output

        def training_step(self, _):
            return self.clip(**self.batch).loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 2e-3)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", precision="bf16-mixed", max_epochs=1, **quiet)
    add_callback(trainer, ROWS)
    trainer.fit(Module(), [0])
    assert "table/all" in trainer.callback_metrics


@pytest.mark.parametrize(
    ("benchmark", "arguments", "message"),
    [("shaeps", {}, "'shapes'"), (ROWS, {"eval_strategy": "no"}, "eval_strategy")],
)
def test_a_mistake_shows_before_the_first_step(load, tmp_path, benchmark, arguments, message):
    trainer = trainer_for(load, tmp_path, **arguments)
    add_callback(trainer, benchmark)
    with pytest.raises(VlmcompError, match=message):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize(
    ("package", "validates"), [("lightning.pytorch", True), ("pytorch_lightning", False)]
)
def test_lightning(load, tmp_path, package, validates):
    import torch

    pl = __import__(package, fromlist=["callbacks"])

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.clip, self.processor, self.batch = load()
            self.losses = []

        def training_step(self, _):
            self.losses.append((loss := self.clip(**self.batch).loss).item())
            return loss

        def validation_step(self, _):
            pass

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 2e-3)

    def fit(*callbacks):
        torch.manual_seed(0)
        module = Module()
        trainer = pl.Trainer(
            accelerator="cpu",
            max_epochs=6,
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            logger=pl.loggers.CSVLogger(tmp_path, version=len(callbacks)),
            enable_progress_bar=False,
        )
        if callbacks:
            compiled = torch.compile(module.clip)
            add_callback(trainer, ROWS, model=compiled, processor=module.processor, out=tmp_path)
        trainer.fit(module, [0, 1], [0] if validates else None)
        return module

    keeper = pl.callbacks.ModelCheckpoint(tmp_path, monitor="table/all", mode="max")
    module = fit(keeper)
    assert module.losses == fit().losses
    scores = [read_run(run).metrics["table/all"].accuracy for run in tmp_path.glob("step-*")]
    assert len(scores) == 6
    assert float(keeper.best_model_score) == pytest.approx(max(scores))
    module.load_state_dict(torch.load(keeper.best_model_path)["state_dict"])
    result = evaluate(module.clip, ROWS, processor=module.processor)
    assert result.metrics["table/all"].accuracy == max(scores) > min(scores)
    assert "table/all" in (tmp_path / "lightning_logs" / "version_1" / "metrics.csv").read_text()


def test_another_trainer_is_refused():
    with pytest.raises(VlmcompError, match="call evaluate"):
        add_callback(object())
