"""The name of everything in the store.

A result's name is a hash of all that determines it. Changing an input therefore changes the name, and
resuming is a matter of computing the names again and skipping those that exist.
"""

from collections.abc import Sequence

from doubledip.spec.keys import key
from doubledip.spec.methods import Method
from doubledip.spec.recipe import Recipe
from doubledip.spec.settings import Settings

#: Raise one of these when that step's output changes. Stored rows are then outdated.
SPLIT_VERSION = 2
TRAINING_VERSION = 2
SCORING_VERSION = 2

#: The store's folders: what sweeps read, what they compute, and the store's own bookkeeping.
INPUTS = CATALOGS, SPLITS, WEIGHTS, CODE = "catalogs", "splits", "weights", "code"
OUTPUTS = FEATURES, MODELS, ATTACKS, ROWS, SCORES, FINDINGS, FAILURES, CHECKPOINTS = (
    "features",
    "models",
    "attacks",
    "rows",
    "scores",
    "findings",
    "failures",
    "checkpoints",
)
SWEEPS, FACTS, LEASES, DAMAGED = "sweeps", "facts", "leases", "damaged"
LOGGED, ERASURES = "logged", "erasures"
FOLDERS = (*INPUTS, *OUTPUTS, SWEEPS, FACTS, LEASES, DAMAGED, LOGGED, ERASURES)


def sweep(name: str) -> str:
    """The sweep as it was last started."""
    return f"{SWEEPS}/{key(name)}"


def displaced_sweep(name: str, file: str) -> str:
    """The sweep of this file, after another file with the same `name` was started."""
    return f"{sweep(name)}-{key(file)}"


def logged_model(run_id: str) -> str:
    """Which data the model of an MLflow run was trained on, if it belongs to no sweep."""
    return f"{LOGGED}/{run_id}"


def erasure(server: str) -> str:
    """What `clean` has deleted from the store, and has yet to delete from this tracking server."""
    return f"{ERASURES}/{key(server)}"


def leases(sweep_name: str) -> str:
    """The folder in which drivers claim a sweep."""
    return f"{LEASES}/{key(sweep_name)}"


def code(file: str) -> str:
    """A user's Python file, whose name is the digest of its content."""
    return f"{CODE}/{file}"


def catalog(fingerprint: str) -> str:
    return f"{CATALOGS}/{fingerprint}"


def facts(backbone: str, resolution: int | None) -> str:
    return f"{FACTS}/{key(backbone, resolution)}"


def weights(backbone: str, source: str) -> str:
    """Pretrained weights. `source` is their name on a hub, or the digest of their content."""
    return f"{WEIGHTS}/{key(backbone, source)}"


def split(fingerprint: str, size: int, seed: int, canaries: int = 0, *, shadow: bool = False) -> str:
    return f"{SPLITS}/{key(SPLIT_VERSION, fingerprint, size, seed, canaries, shadow)}"


def test_set(fingerprint: str) -> str:
    """The published test set of a dataset that has one."""
    return f"{SPLITS}/{key(SPLIT_VERSION, fingerprint, 'test')}"


def features(
    fingerprint: str, weights: str | None, backbone: str, resolution: int, dtype: object = "torch.float32"
) -> str:
    """The folder of a frozen backbone's features of a dataset's images."""
    trunk = (weights, backbone, resolution, str(dtype))
    return f"{FEATURES}/{fingerprint}-{key(TRAINING_VERSION, trunk)}"


def model(
    architecture: Settings,
    recipe: Recipe,
    defense: Method,
    weights: str | None,
    split: str,
    references: Sequence[int],
) -> str:
    parts = architecture, recipe, defense.identity, weights, split, references
    return f"{MODELS}/{key(TRAINING_VERSION, *parts)}"


def attack(
    method: Method,
    model_digest: str,
    references_digest: str | None,
    split: str,
    records: Sequence[int],
    sigma: float,
    samples: int,
) -> str:
    """What one attack measured on these records of a split. The name starts with the model's digest."""
    parts = method.identity, model_digest, references_digest, split, records, sigma, samples
    return f"{ATTACKS}/{model_digest.split()[0]}-{key(*parts)}"


def row(model: str, evaluation: object) -> str:
    """`evaluation` holds every setting by which the model is smoothed and attacked."""
    return f"{ROWS}/{key(SCORING_VERSION, model, evaluation)}"


def scores(row: str) -> str:
    """A row's score for each record. These name the members, so they never leave the store unasked."""
    return f"{SCORES}/{hash_of(row)}"


def findings(model_digest: str) -> str:
    """The folder in which every row that measures these weights lists what its attacks found."""
    return f"{FINDINGS}/{model_digest}"


def failure(rows: Sequence[str]) -> str:
    """Why the trial that makes these rows failed."""
    return f"{FAILURES}/{key(rows)}"


def checkpoints(unfinished: str) -> str:
    """The folder of checkpoints of the model or attack that will be stored as `unfinished`."""
    return f"{CHECKPOINTS}/{hash_of(unfinished)}"


def damage_note(name: str) -> str:
    """A reader's note that the blob `name` failed its check."""
    return f"{DAMAGED}/{key(name)}"


def attacked_digest(attack_name: str) -> str:
    """The digest of the model that a stored attack measured."""
    return hash_of(attack_name).partition("-")[0]


def hash_of(name: str) -> str:
    return name.rpartition("/")[2]
