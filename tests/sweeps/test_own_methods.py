"""Users' own backbones, defenses and attacks: the worked examples of docs/extending.md, and their misuse."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import cli, run_bare, runs
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

import doubledip
from doubledip import InputError
from doubledip.pipeline.split import Split
from doubledip.storage.workspace import Workspace
from doubledip.sweep.staging import stage
from doubledip.sweep.sweep import Sweep

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
DIGITS = load_digits()
IMAGES = (DIGITS.images * 255 / 16).round().astype(np.uint8)


def write_examples(folder):
    folder.mkdir(exist_ok=True)
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(source)
    (folder / "own.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    return folder / "own.yaml"


def test_the_examples_run_on_workers_that_cannot_see_their_files_and_their_model_exports(tmp_path):
    file, home = write_examples(tmp_path / "desk"), tmp_path / "home"
    sweep = Sweep(file, Workspace(home), fetch=True)
    sweep.store.open(create=True)
    stage(sweep.inputs, sweep.state)  # As `submit` does.
    shutil.rmtree(tmp_path / "desk")
    cli("run", "stored:own", "--home", home, cwd=tmp_path)

    plain, ridge = doubledip.results("own", home=home).to_dict("records")
    assert (plain["backbone"], ridge["defense"]) == ("./pixels.py:blurred_pixels", "ridge(penalty=0.1)")
    assert plain["acc"] > 80 and ridge["acc"] > 80 and ridge["auc_flicker"] > 55
    assert ridge["queries_flicker"] == 16 and len(runs(home, "own")) == 2

    folder = doubledip.export(doubledip.model_uris("own", home=home)["model"][1], tmp_path / "out", home=home)
    with pytest.raises(InputError, match="--trust-code"):
        doubledip.load_model(folder)
    model = doubledip.load_model(folder, trust_code=True)
    split = Split.from_bytes(sweep.store.read(sweep.trials[1].target.split))
    features = model.network.trunk(torch.tensor(split.images).permute(0, 3, 1, 2) / 255)[0].numpy()
    expected = Ridge(alpha=0.1).fit(features[split.member], np.eye(10)[split.labels[split.member]])
    assert (model.predict(split.images) == expected.predict(features).argmax(1)).all()

    (carried,) = (folder / "weights").glob("*.py")
    carried.write_text(carried.read_text() + "raise SystemExit\n")
    with pytest.raises(InputError, match="has changed"):
        doubledip.load_model(folder, trust_code=True)
    card = json.loads((folder / "doubledip.json").read_text())
    (folder / "doubledip.json").write_text(json.dumps(card | {"code": [], "defense": {f"{carried}:X": {}}}))
    with pytest.raises(InputError, match="does not carry"):
        doubledip.load_model(folder)


def test_editing_a_file_outdates_its_rows_until_they_are_run_again(tmp_path):
    file, home = write_examples(tmp_path), tmp_path / "home"
    first = run_bare(file, home)
    (tmp_path / "ridge.py").write_text((tmp_path / "ridge.py").read_text().replace("self.penalty *", "1e3 *"))
    edited = doubledip.results(file, home=home)
    assert list(edited["status"]) == ["finished", "outdated"] and list(edited["acc"]) == list(first["acc"])
    assert "outdated" in doubledip.results(file, home=home, format="markdown")
    assert len(doubledip.records(file, home=home)) == 400
    again = run_bare(file, home)
    assert list(again["status"]) == ["finished"] * 2 and again["acc"][1] < first["acc"][1] - 10


def test_audit_takes_the_examples(tmp_path, monkeypatch):
    write_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    members, others = (IMAGES[:60], DIGITS.target[:60]), (IMAGES[1000:1060], DIGITS.target[1000:1060])
    known = torch.tensor(members[0]).flatten(1) / 255

    def nearest(images):
        """A model that has memorised its members."""
        return (
            torch.eye(10)[members[1]].T.mul(-torch.cdist(images[:, 0].flatten(1), known)[:, None] + 9).amax(2)
        )

    recipe = {"recipe.backbone": "pixels.py:blurred_pixels", "recipe.defense": "ridge.py:Ridge"}
    found = doubledip.audit(nearest, members, others, attacks="flicker.py:Flicker,lira", overrides=recipe)
    assert found.results["auc_flicker"][0] > 65 and found.records["lira"].notna().all()


TWICE = """
from dataclasses import replace
from doubledip import Defense

class Twice(Defense):
    def train(self, trainer, sets):
        trainer.train(sets)
        return trainer.train([replace(each, targets=each.targets.roll(1, 1)) for each in sets])

    def cost(self, head_only):
        return 2

    def answer(self, logits):
        return logits.roll(-1, -1)
"""


@pytest.mark.parametrize("frozen", ["head", 0, "scratch"])
def test_a_defense_can_train_twice_and_change_its_answers(tmp_path, frozen):
    file = write_examples(tmp_path)
    (tmp_path / "twice.py").write_text(TWICE)
    overrides = {"defense": "twice.py:Twice", "frozen": frozen, "training.epochs": 10}
    # The answers undo the second training's shift of the labels, so the first one's model would score 0.
    assert run_bare(file, tmp_path / "home", overrides)["acc"][0] > 70


ATTACK = "from doubledip import Attack\nclass Mine(Attack):\n"


@pytest.mark.parametrize(
    ("setting", "source", "words"),
    [
        ("attacks", None, "cannot be read"),
        ("attacks", "def (", "SyntaxError"),
        ("attacks", "import my_helpers", "travels alone"),
        ("attacks", "Mime = 1", 'did you mean "Mime"'),
        ("attacks", ATTACK + "    pass", "no method `measure`"),
        (
            "attacks",
            ATTACK + "    name = 'lira'\n    def measure(self, chunk): ...",
            'cannot be called "lira"',
        ),
        ("defense", ATTACK + "    pass", "not a subclass of doubledip.Defense"),
        ("backbone", "def Mine(): return 3", "return a torch.nn.Module"),
        ("backbone", "from torch.nn import Identity as Mine", "one feature vector"),
        ("backbone", "import torch\ndef Mine(): return torch.nn.Linear(5, 5)", "cannot run at 8 px"),
    ],
)
def test_a_mistake_in_a_file_is_named_by_plan(tmp_path, setting, source, words):
    file = write_examples(tmp_path)
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=words):
        doubledip.plan(file, overrides={setting: "mine.py:Mine"}, home=tmp_path / "home")


def test_sweeps_can_be_dicts_and_read_together(tmp_path, monkeypatch):
    (tmp_path / "flat.py").write_text("from torch.nn import Flatten")
    monkeypatch.chdir(tmp_path)
    grid = {"backbone": "flat.py:Flatten", "dataset": "digits", "size": 50, "seed": range(2)}
    sweeps = [
        {"name": f"{n} epochs", "grid": grid, "training": {"epochs": n}, "attacks": "gap"} for n in (1, 20)
    ]
    alone = [run_bare(sweep, tmp_path / "home") for sweep in sweeps]
    together = doubledip.results(sweeps, home=tmp_path / "home")
    assert list(together["sweep"]) == ["1 epochs"] * 2 + ["20 epochs"] * 2
    assert list(together["acc"]) == [*alone[0]["acc"], *alone[1]["acc"]] and together["acc"].nunique() > 2
    assert ", 20 epochs</b>" in doubledip.report(sweeps, home=tmp_path / "home").read_text()
