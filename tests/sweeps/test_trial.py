"""Whole trials, with torch alone."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
from harness import numbers, run_bare, stages, write_sweep
from PIL import Image

import doubledip
from doubledip.pipeline import attack as attacking
from doubledip.pipeline import evaluate, train
from doubledip.pipeline.context import Step
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

DISTANCES = [{"bim": {"steps": 2}}, {"hsj": {"queries": 20}}, "entropy"]


@pytest.mark.parametrize(
    ("backbone", "frozen", "resolution"),
    [("resnet18", 50, 32), ("vgg19", "head", 32), ("swin_t", 160, 32), ("facenet", 370, 80)],
)
def test_each_backbone_goes_through_a_trial(tmp_path, inputs, backbone, frozen, resolution):
    if backbone == "facenet":
        from facenet_pytorch import InceptionResnetV1

        model = InceptionResnetV1()
    else:
        model = timm.create_model({"swin_t": "swin_tiny_patch4_window7_224"}.get(backbone, backbone))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights.safetensors")
    grid = {"backbone": backbone, "frozen": frozen, "size": 8}
    weights = {backbone: "weights.safetensors"}
    file = write_sweep(
        tmp_path, inputs, grid=grid, weights=weights, resolution=resolution, attacks=DISTANCES, records=1
    )
    (row,) = run_bare(file, tmp_path / "home").to_dict("records")
    shutil.rmtree(tmp_path)
    assert row["status"] == "finished" and row["asr_gap"] == 50 + (row["acc_members"] - row["acc"]) / 2
    assert 1 <= row["queries_hsj"] <= 20 and np.isfinite([row["asr_bim"], row["asr_entropy"]]).all()


def test_every_defense_meets_every_attack(tmp_path, inputs):
    from doubledip.attacks.registry import ATTACKS
    from doubledip.defenses.registry import DEFENSES

    cheap = {"hsj": 20, "bim": 2, "noise": 1, "calibrated": 1, "repeat": 2, "oslo": 1}
    attacks = [{name: cheap.get(name)} for name in ATTACKS if name != "art"]
    defenses = [{name: {"epsilon": 8} if name == "dp" else None} for name in DEFENSES]
    smoothing = {"sigma": 0.05, "samples": 2}
    file = write_sweep(
        tmp_path,
        inputs,
        grid={"defense": defenses},
        attacks=attacks,
        smoothing=smoothing,
        records=2,
        references=4,
    )
    results = run_bare(file, tmp_path / "home").set_index("defense")
    assert len(results) == len(DEFENSES) and results[[f"asr_{a}" for a in ATTACKS if a != "art"]].notna().all(
        axis=None
    )
    label_only = [
        f"asr_{name}"
        for name, kind in ATTACKS.items()
        if name != "art" and kind.access in ("labels", "gradients")
    ]
    assert (results["asr"] == results[label_only].max(axis=1)).all()
    assert results["epsilon"].count() == 1 and 7 < results["epsilon"].max() <= 8


def test_an_interrupted_trial_goes_on_from_its_checkpoints_to_the_same_numbers(tmp_path, inputs, monkeypatch):
    smoothing = {"sigma": [0.05], "samples": 2}
    file = write_sweep(
        tmp_path, inputs, grid={"frozen": 30}, attacks=DISTANCES, records=16, smoothing=smoothing
    )
    chunks, measure, save = [], attacking.measure, Step.save
    monkeypatch.setattr(attacking, "measure", lambda *a, **k: chunks.append(1) or measure(*a, **k))
    expected = run_bare(file, tmp_path / "calm", workers=2)
    needed = len(chunks)

    def save_and_die(self, name, tensors):
        save(self, name, tensors)
        raise KeyboardInterrupt

    monkeypatch.setattr(Step, "save", save_and_die)
    # Each attempt dies at its first checkpoint, so the trial ends only if it resumes from them.
    for _ in range(60):
        try:
            found = run_bare(file, tmp_path / "rough", checkpoint_seconds=0)
            break
        except KeyboardInterrupt:
            continue
    assert needed > 10 and numbers(found) == numbers(expected)
    assert not list((tmp_path / "rough/store/checkpoints").iterdir())


def test_only_what_changed_is_computed(tmp_path, inputs, monkeypatch):
    shutil.copytree(inputs, tmp_path / "inputs")
    file, home = write_sweep(tmp_path, tmp_path / "inputs"), tmp_path / "home"
    trainings, fit = [], train.fit
    monkeypatch.setattr(train, "fit", lambda *a, **k: trainings.append(1) or fit(*a, **k))
    first = run_bare(file, home)
    before = stages(home)
    run_bare(file, home, ["attacks=[entropy, mentropy]", "smoothing={sigma: [0, 0.1], samples: 2}"])
    assert len(trainings) == 1
    grown = run_bare(file, home, ["seed=[0, 1]"])
    own = [name for name in first if not name.startswith("asr_any")]  # That counts the other attacks too.
    assert len(trainings) == 2 and numbers(grown[own][:1]) == numbers(first[own])
    assert before.items() <= stages(home).items() and len(doubledip.results(file, home=home)) == 1

    data = dict(np.load(inputs / "digits.npz"))
    data["images"][0, 0, 0] += 1
    np.savez(tmp_path / "inputs/digits.npz", **data)
    assert list(doubledip.results(file, home=home)["status"]) == ["pending"]
    run_bare(file, home)
    assert len(trainings) == 3


def test_hsj_is_guided_by_default_wherever_there_is_a_public_backbone(tmp_path, inputs, monkeypatch):
    guided, measure = [], attacking.measure

    def watched(attack, target, *arguments, **options):
        if attack.name == "hsj":
            guided.append(target.surrogate is not None)
        return measure(attack, target, *arguments, **options)

    monkeypatch.setattr(attacking, "measure", watched)
    for frozen in ("head", 30, "scratch"):
        file = write_sweep(tmp_path, inputs, grid={"frozen": frozen}, attacks=[{"hsj": 20}], records=2)
        run_bare(file, tmp_path / "home")
    assert guided == [True, True, False]


def test_a_row_falls_with_the_private_model_that_it_measured(tmp_path, inputs):
    file, home = write_sweep(tmp_path, inputs, grid={"defense": {"dp": {"epsilon": 8}}}), tmp_path / "home"
    first = run_bare(file, home)
    next((home / "store/models").iterdir()).write_bytes(b"")
    assert list(doubledip.results(file, home=home)["status"]) == ["pending"]
    assert run_bare(file, home)["auc_entropy"][0] != first["auc_entropy"][0]


def test_auto_chooses_sigma_on_records_that_it_does_not_score(tmp_path, inputs, monkeypatch):
    asked, probe = [], evaluate.run_attack
    monkeypatch.setattr(evaluate, "run_attack", lambda *a: asked.append(set(a[-1].tolist())) or probe(*a))
    smoothing = {"sigma": "auto", "samples": 2, "candidates": [0.001, 1], "tolerance": 5}
    file = write_sweep(tmp_path, inputs, grid={"size": 200}, smoothing=smoothing, training={"epochs": 30})
    (row,) = run_bare(file, tmp_path / "home").to_dict("records")
    *tuning, gap, entropy = asked
    assert row["sigma_chosen"] in (0, 0.001) and row["records_gap"] == 300
    assert len(set.union(*tuning)) == 100 and not set.union(*tuning) & (gap | entropy)


def test_one_shadow_model_on_other_images_serves_all_attacks_and_sigmas(tmp_path, inputs):
    from doubledip.pipeline.split import Split

    grid, smoothing = {"threshold": ["direct", "shadow"]}, {"sigma": [0, 0.1], "samples": 2}
    file, home = write_sweep(tmp_path, inputs, grid=grid, smoothing=smoothing), tmp_path / "home"
    results = run_bare(file, home).set_index(["threshold", "sigma"])
    assert len(list((home / "store/models").iterdir())) == 2
    assert list(results["auc_entropy"]["direct"]) == list(results["auc_entropy"]["shadow"])
    assert list(results["asr_entropy"]["direct"]) != list(results["asr_entropy"]["shadow"])
    sweep = Sweep(file, Workspace(home), ())
    target, shadow = (Split.from_bytes(sweep.store.read(fit.split)).images for fit in sweep.trials[1].models)
    assert not {image.tobytes() for image in target} & {image.tobytes() for image in shadow}


def test_a_memorised_canary_is_exposed(tmp_path, inputs):
    file = write_sweep(tmp_path, inputs, grid={"frozen": 0}, canaries=10, training={"epochs": 100})
    (row,) = run_bare(file, tmp_path / "home").to_dict("records")
    assert row["asr_canaries"] >= 85 and row["records_gap"] == 60


def test_a_folder_a_manifest_and_an_npz_give_the_same_results_and_name_their_records(tmp_path, inputs):
    data, lines = np.load(inputs / "digits.npz"), ["path,label"]
    for number, (image, label) in enumerate(
        zip(data["images"], data["classes"][data["labels"]], strict=True)
    ):
        (tmp_path / "images" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"images/{label}/{number}.png")
        lines.append(f"images/{label}/{number}.png,{label}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    found = []
    for number, dataset in enumerate([str(inputs / "digits.npz"), "list.csv", "images"]):
        file, home = write_sweep(tmp_path, inputs, grid={"dataset": dataset}), tmp_path / f"home{number}"
        found.append(results := run_bare(file, home))
    assert len({numbers(each.drop(columns="dataset")) for each in found}) == 1
    records = doubledip.records(file, home=home)
    assert 100 * records[records["member"] == 0]["gap"].mean() == pytest.approx(results["acc"][0])
    assert records["record"].str.endswith(".png").all() and records["record"].nunique() == 80


def test_the_science_needs_neither_ray_nor_mlflow_nor_art():
    code = "import sys, doubledip.pipeline.run_trial, doubledip.auditing.run\n"
    code += "assert not {'ray', 'mlflow', 'art'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("hiding", [{"smoothing": {"sigma": 0.5, "samples": 1}}, {"defense": "hamp"}])
def test_whoever_has_the_weights_sees_past_smoothing_and_ranks(tmp_path, inputs, hiding):
    file = write_sweep(tmp_path, inputs, grid={"frozen": 0, "size": 60}, training={"epochs": 40})
    (row,) = run_bare(file, tmp_path / "home", hiding).to_dict("records")
    assert row["asr_any"] > max(row["asr_entropy"], row["asr"]) + 5
    if "smoothing" in hiding:
        assert row["asr_any"] == run_bare(file, tmp_path / "home")["asr_any"][0]


def test_the_gap_attack_alone_and_weakened_attacks_pass_nothing(tmp_path, inputs):
    file, home = write_sweep(tmp_path, inputs, grid={"size": 100}, training={"epochs": 30}), tmp_path / "home"
    for overrides in ({"attacks": "gap"}, {"attacks": [{"bim": 1}, "lira"], "references": 4}):
        run_bare(file, home, overrides)
        for access, weak in (("weights", "lira"), ("labels", "bim")):
            found = doubledip.verdict(file, home=home, overrides=overrides, max_asr=99, access=access)
            assert found["verdict"] == "undecided" and weak in found["datasets"][0]["missing_attacks"]


def test_balancing_learns_a_rare_class(tmp_path, inputs):
    data = np.load(inputs / "digits.npz")
    np.savez(
        tmp_path / "rare.npz", images=data["images"], labels=np.where(data["labels"] == 8, "rare", "usual")
    )
    grid = {"dataset": "rare.npz", "size": 250, "defense": {"l2": 2}, "training.balance": [False, True]}
    file = write_sweep(tmp_path, inputs, grid=grid, training={"epochs": 20})
    plain, balanced = run_bare(file, tmp_path / "home").to_dict("records")
    assert (
        plain["acc_baseline"] == pytest.approx(90, abs=3)
        and balanced["recall_rare"] > plain["recall_rare"] + 30
    )
    assert balanced["balanced_acc"] == pytest.approx((balanced["recall_rare"] + balanced["recall_usual"]) / 2)
