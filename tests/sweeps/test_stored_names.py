"""A workspace of release 0.1.0 holds its rows under these names, so a sweep must still find them there."""

import json

import pytest

from doubledip.api.sweep import Sweep


def row_name(folder, frozen, defense, attack):
    grid = {"backbone": "resnet18", "dataset": "digits", "size": 100, "frozen": frozen, "defense": [defense]}
    (folder / "sweep.yaml").write_text(json.dumps({"grid": grid, "attacks": [attack]}))
    return Sweep(folder / "sweep.yaml", (), {"home": folder / "home"}).trials[0].rows[0]


@pytest.mark.parametrize(
    ("frozen", "defense", "attack", "name"),
    [
        ("head", "crossfit", "entropy", "a5e5f315cf1cf7ff93fa892a1ac0e1eb"),
        (50, {"crossfit": {"student_decay": False}}, "entropy", "aa7d59b367bc078f84d85a9d0e6d160a"),
        (50, "none", {"hsj": {"sampling": "subspace"}}, "076ce863868c4e091e8719fc20ba24e8"),
    ],
)
def test_stored_rows_keep_their_names(tmp_path, frozen, defense, attack, name):
    assert row_name(tmp_path, frozen, defense, attack) == f"rows/{name}"


def test_another_algorithm_does_not_take_their_results(tmp_path):
    assert row_name(tmp_path, 50, "crossfit", "entropy") != "rows/aa7d59b367bc078f84d85a9d0e6d160a"
    assert row_name(tmp_path, 50, "none", "hsj") != "rows/076ce863868c4e091e8719fc20ba24e8"
