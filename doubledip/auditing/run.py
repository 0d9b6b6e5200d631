"""An audit from start to end."""

import hashlib
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from doubledip.attacks.oracles import as_pixels
from doubledip.attacks.registry import Attack
from doubledip.auditing import checks
from doubledip.auditing.candidate import Candidate, load_candidate
from doubledip.auditing.outputs import Outputs, read_outputs
from doubledip.auditing.sets import Sets, read_sets
from doubledip.auditing.spec import AuditSettings, ReferenceRecipe
from doubledip.errors import InputError
from doubledip.keys import key
from doubledip.models import catalog
from doubledip.models.weights import fetch_weights
from doubledip.reporting.records import record_lines
from doubledip.reporting.rows import Row
from doubledip.reporting.tables import csv_text, flat
from doubledip.storage.store import Store
from doubledip.storage.workspace import Workspace
from doubledip.trial.context import Context, exact_device
from doubledip.trial.examination import Examiner
from doubledip.trial.fitting import Workshop
from doubledip.trial.probing import Subject
from doubledip.trial.run import train_references
from doubledip.trial.spec import Fit
from doubledip.trial.split import STARTS, Split

BATCH = 32
#: The cost of a forward pass is unknown, and only sizes the chunks.
FORWARD_SECONDS = 0.002
ALLOWED = {
    "labels": {"labels"},
    "scores": {"labels", "scores"},
    "gradients": {"labels", "scores", "gradients"},
}


@dataclass(frozen=True)
class Audit:
    rows: list[Row]
    #: One line per sigma, and one per record: what results.csv and records.csv hold.
    results: pd.DataFrame
    records: pd.DataFrame


def run_audit(
    model: Any,
    members: Any,
    nonmembers: Any,
    how: AuditSettings,
    *,
    weights: Path | None,
    out: Path | None,
    workspace: Workspace,
) -> Audit:
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: {out} cannot be made: {error.strerror}; name another folder") from None
    device = exact_device(cuda=torch.cuda.is_available() and how.resources.gpu != 0)
    candidate = load_candidate(model, weights, how.resolution, workspace, device)
    with tempfile.TemporaryDirectory() as scratch:
        sets = read_sets(
            members,
            nonmembers,
            image_size=how.image_size,
            shape=candidate.card.shape if candidate.card else None,
            # Reference models are trained on halves of everything.
            limit=None if how.recipe else max(how.records, *(attack.records or 0 for attack in how.attacks)),
            cache=Path(scratch, "cache"),
        )
        cores = int(how.resources.cpu or 0) or torch.get_num_threads()
        workers = cores if device.type == "cpu" and candidate.differentiable else 1
        context = Context(
            Store(scratch), device, how.resources.batch or BATCH, threads=cores, workers=workers
        )
        sample = as_pixels(sets.images[sets.blind_order[:BATCH]], device)
        outputs = read_outputs(candidate, sample, sets.classes)
        how = _fit_settings(how, candidate, outputs)
        if how.checks:
            checks.check_steady(outputs.model, sample)
        split = _split(sets, outputs, how, context)
        classes = [str(number) for number in range(outputs.count or split.labels.max() + 1)]
        for number, name in zip(split.labels, sets.class_names, strict=True):
            classes[number] = str(name)
        name = f"splits/{key(how.seed)}"
        subject = Subject(
            lambda: outputs.model, "audited", split, name, FORWARD_SECONDS, backbone=candidate.backbone
        )
        if how.recipe and (how.needs_references or any(attack.wants_surrogate for attack in how.attacks)):
            subject = _with_recipe(subject, context, how.recipe, how, len(classes))
        examiner, rows, records = Examiner(context, how, subject, classes), [], []
        for sigma in how.smoothing.sigma:
            print(
                f"Attacking at sigma {sigma}: {', '.join(a.label for a in how.attacks_at(sigma))}",
                file=sys.stderr,
            )
            found = examiner.examine(sigma)
            rows.append(
                Row({"model": candidate.name, "sigma": sigma}, "finished", found.metrics, found.details)
            )
            column = {"sigma": sigma} if len(how.smoothing.sigma) > 1 else {}
            records += [
                column | line for line in record_lines(sets.names, sets.member, found.scores, sets.positions)
            ]
    if out:
        _write(out, candidate.name, rows, records, how.max_asr)
    return Audit(rows, pd.DataFrame(flat(rows)), pd.DataFrame(records))


def _fit_settings(how: AuditSettings, candidate: Candidate, outputs: Outputs) -> AuditSettings:
    """Keep the default attacks that the access allows, refuse named ones that it does not."""

    def obstacle(attack: Attack) -> str | None:
        if attack.access not in ALLOWED[outputs.access]:
            return f"needs {attack.access}, but {candidate.name} gives only {outputs.access}; leave it out"
        if attack.needs_references and not how.recipe:
            return (
                "needs reference models; say how the model was trained, as in --set recipe.backbone=resnet18"
            )
        return None

    for attack in how.attacks:
        if "attacks" in how.model_fields_set and obstacle(attack):
            raise InputError(f"--attacks: {attack.name} {obstacle(attack)}")
        attack.check()
    attacks = [
        a.model_copy(update={"records": a.records or how.records}) for a in how.attacks if not obstacle(a)
    ]
    smoothing = how.smoothing
    if candidate.card:
        own = {"sigma": (candidate.card.sigma,), "samples": candidate.card.samples}
        smoothing = smoothing.model_copy(
            update={n: v for n, v in own.items() if n not in smoothing.model_fields_set}
        )
    return how.model_copy(update={"attacks": tuple(attacks), "smoothing": smoothing})


def _split(sets: Sets, outputs: Outputs, how: AuditSettings, context: Context) -> Split:
    with torch.no_grad():
        batches = np.split(sets.images, range(context.batch, len(sets.images), context.batch))
        predicted = torch.cat(
            [outputs.model(as_pixels(batch, context.device))[0].argmax(-1) for batch in batches]
        )
    if order := outputs.classes or how.classes:
        ways = {"as given": {name: number for number, name in enumerate(order)}}
    else:
        ways = checks.numberings(sets.classes, sets.catalogs)
    labels = checks.number_labels(sets.class_names, ways, predicted.cpu().numpy(), outputs.count)
    if how.checks:
        checks.check_labels(labels, predicted.cpu().numpy(), sets.member)
    starts = sets.images[sets.blind_order[:STARTS]]
    return Split(sets.images, labels, sets.member, np.zeros(len(labels), bool), starts, sets.groups)


def _with_recipe(
    subject: Subject, context: Context, recipe: ReferenceRecipe, how: AuditSettings, classes: int
) -> Subject:
    """What knowing the recipe gives an attacker: the public backbone, and reference models."""
    split, name = subject.split, subject.split_name
    try:
        facts = catalog.facts(recipe.backbone)
        frozen = catalog.frozen_count(recipe.backbone, facts, recipe.frozen)
        file = Path(recipe.weights) if recipe.weights else None
        base = safetensors.torch.save(fetch_weights(recipe.backbone, file)) if frozen is not None else b""
    except InputError as error:
        raise InputError(f"--set recipe: {error}") from None
    # Named by content, since the frozen part's outputs are remembered under that name.
    weights = f"weights/{hashlib.sha256(base).hexdigest()}"
    context.store.write(weights, base)
    context.store.write(name, split.to_bytes())
    architecture = catalog.Architecture(
        backbone=recipe.backbone,
        classes=classes,
        resolution=how.resolution or facts.resolution,
        frozen=frozen,
    )
    like = Fit.of(recipe, architecture, facts, weights=weights, split=name, size=len(split.labels) // 2)
    workshop, references = Workshop(context, like), None
    if how.needs_references:
        print(f"Training {how.references} reference models", file=sys.stderr)
        references = train_references(workshop, like.reference_fits(how.references))
    return replace(subject, references=references, backbone=workshop.network.public_features)


def _write(out: Path, name: str, rows: list[Row], records: list[dict[str, Any]], max_asr: float) -> None:
    from doubledip.reporting.report import render_report

    (out / "results.csv").write_text(csv_text(flat(rows)), encoding="utf-8")
    # It says who is a member.
    (out / "records.csv").touch(mode=0o600)
    (out / "records.csv").write_text(csv_text(records), encoding="utf-8")
    (out / "report.html").write_text(
        render_report(name, rows, max_asr=max_asr, load_command=None), encoding="utf-8"
    )
