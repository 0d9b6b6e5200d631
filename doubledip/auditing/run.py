"""An audit from start to end."""

import hashlib
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from doubledip.attacks.base import ModelTraits
from doubledip.attacks.noise import Noise
from doubledip.auditing import checks
from doubledip.auditing.model import AuditedModel, load_audited_model
from doubledip.auditing.outputs import Outputs, read_outputs
from doubledip.auditing.sets import Sets, read_sets
from doubledip.auditing.settings import AuditSettings, ReferenceRecipe
from doubledip.auditing.traits import model_traits, readable_weights, with_pretrained
from doubledip.errors import InputError
from doubledip.models import catalog
from doubledip.models.device import exact_device
from doubledip.models.file_format import to_bytes
from doubledip.models.measure import backbone_facts
from doubledip.models.pixels import to_tensor
from doubledip.models.weights import fetch_weights
from doubledip.pipeline.attacked import AttackedModel, References
from doubledip.pipeline.context import Context
from doubledip.pipeline.evaluate import Evaluator
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.rows import Row, record_lines
from doubledip.pipeline.split import STARTS, Split
from doubledip.pipeline.train import build_network
from doubledip.reporting.tables import csv_text, flat, render
from doubledip.reporting.verdict import Verdict, judge
from doubledip.spec import code
from doubledip.storage import names
from doubledip.storage.workspace import Workspace

BATCH = 32
#: The cost of a forward pass is unknown, and only sizes the chunks.
FORWARD_SECONDS = 0.002
#: Attacks that work on all the records at once hold up to this many of each set, if `records` is no more.
MOST_HELD = 5000


@dataclass(frozen=True)
class Audit:
    rows: list[Row]
    #: One line per sigma, and one per record: what results.csv and records.csv hold.
    results: pd.DataFrame
    records: pd.DataFrame
    #: As `doubledip.verdict` gives it for a sweep.
    verdict: dict[str, Any]

    def __str__(self) -> str:
        return render(self.rows, "table")


def run_audit(
    model: Any,
    members: Any,
    nonmembers: Any,
    settings: AuditSettings,
    *,
    weights: Path | None,
    out: Path | None,
    trust_code: bool,
    workspace: Workspace,
) -> Audit:
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: {out} cannot be made: {error.strerror}; name another folder") from None
    device = exact_device(gpu=settings.resources.gpu != 0)
    audited = load_audited_model(model, weights, settings.resolution, workspace, device, trust_code)
    with tempfile.TemporaryDirectory() as scratch:
        sets = read_sets(
            members,
            nonmembers,
            settings,
            image_size=settings.image_size,
            shape=audited.card.shape if audited.card else None,
            bits=audited.card.bits if audited.card else None,
            limit=_records_to_read(settings),
            cache=Path(scratch, "cache"),
        )
        cores = int(settings.resources.cpu or 0) or torch.get_num_threads()
        workers = cores if device.type == "cpu" and audited.differentiable else 1
        context = Context(device, batch=settings.resources.batch or BATCH, threads=cores, workers=workers)
        sample = to_tensor(sets.images[sets.blind_order[:BATCH]], device)
        outputs = read_outputs(audited, sample, sets.classes)
        traits = model_traits(audited, outputs, settings, sample)
        settings = _fit_settings(settings, audited, traits)
        if settings.checks:
            checks.check_steady(outputs.model, sample)
        split = _split(sets, outputs, settings, context)
        classes = [str(number) for number in range(outputs.count or split.labels.max() + 1)]
        for number, name in zip(split.labels, sets.class_names, strict=True):
            classes[number] = str(name)
        name = names.split("audit", len(split.labels), settings.seed)
        attacked = AttackedModel(
            outputs.model, "audited", split, name, FORWARD_SECONDS, backbone=audited.backbone
        )
        attacked = replace(attacked, weights=lambda: readable_weights(audited, outputs))
        if settings.recipe and any(
            a.needs_references or a.wants_surrogate or a.all_at_once for a in settings.attacks
        ):
            attacked = _with_recipe(attacked, context, settings.recipe, settings, len(classes))
        evaluator, rows, records = Evaluator(context, settings, attacked, classes, traits), [], []
        for sigma in settings.smoothing.sigma:
            print(
                f"Attacking at sigma {sigma}: {', '.join(a.label for a in settings.attacks_at(sigma))}",
                file=sys.stderr,
            )
            found = evaluator.evaluate(sigma)
            rows.append(
                Row(
                    {"model": audited.name, "sigma": sigma},
                    "finished",
                    found.metrics,
                    found.details,
                    model_uri=audited.name,
                    access=settings.access,
                )
            )
            column = {"sigma": sigma} if len(settings.smoothing.sigma) > 1 else {}
            records += [
                column | line for line in record_lines(sets.names, sets.member, found.scores, sets.positions)
            ]
    verdict = judge(rows, settings.max_asr)
    if out:
        _write(out, audited.name, verdict, records)
    return Audit(
        rows, pd.DataFrame(flat(rows)), pd.DataFrame(records), verdict.summary() | {"model": audited.name}
    )


def _records_to_read(settings: AuditSettings) -> int | None:
    """How many of each set; None for all, since reference models are trained on halves of everything."""
    # The default attacks, which are not chosen yet, include one that works on all the records.
    held = MOST_HELD if not settings.attacks or any(each.all_at_once for each in settings.attacks) else 0
    scored = max([settings.records, *(attack.records or 0 for attack in settings.attacks)])
    return None if settings.recipe else max(held, scored)


def _fit_settings(settings: AuditSettings, audited: AuditedModel, traits: ModelTraits) -> AuditSettings:
    """Keep the default attacks that the access allows, refuse named ones that it does not."""
    for attack in settings.attacks:
        if attack.obstacle(traits):
            raise InputError(f"--attacks: {attack.name} {attack.obstacle(traits)}")
        attack.check()
    chosen = settings.for_model(traits).attacks
    if not settings.attacks and traits.access in ("labels", "scores"):
        chosen += (Noise(),)  # It stands in for the attacks that need gradients or weights.
    attacks = [a.model_copy(update={"records": a.records or settings.records}) for a in chosen]
    smoothing = settings.smoothing
    if audited.card:
        own = {"sigma": (audited.card.sigma,), "samples": audited.card.samples}
        smoothing = smoothing.model_copy(
            update={n: v for n, v in own.items() if n not in smoothing.model_fields_set}
        )
    return settings.model_copy(update={"attacks": tuple(attacks), "smoothing": smoothing})


def _split(sets: Sets, outputs: Outputs, settings: AuditSettings, context: Context) -> Split:
    with torch.no_grad():
        batches = np.split(sets.images, range(context.batch, len(sets.images), context.batch))
        predicted = torch.cat(
            [outputs.model(to_tensor(batch, context.device))[0].argmax(-1) for batch in batches]
        )
    if order := outputs.classes or settings.classes:
        ways = {"as given": {name: number for number, name in enumerate(order)}}
    else:
        ways = checks.numberings(sets.classes, sets.catalogs)
    labels = checks.number_labels(sets.class_names, ways, predicted.cpu().numpy(), outputs.count)
    if settings.checks:
        checks.check_labels(labels, predicted.cpu().numpy(), sets.member)
    starts = sets.images[sets.blind_order[:STARTS]]
    return Split(sets.images, labels, sets.member, np.zeros(len(labels), bool), starts, sets.groups)


def _with_recipe(
    attacked: AttackedModel, context: Context, recipe: ReferenceRecipe, settings: AuditSettings, classes: int
) -> AttackedModel:
    """What knowing the recipe gives an attacker: the public backbone, and reference models."""
    split, name = attacked.split, attacked.split_name
    try:
        backbone = code.pin(recipe.backbone) if code.is_reference(recipe.backbone) else recipe.backbone
        facts = backbone_facts(backbone, settings.resolution or max(split.images.shape[1:3]))
        frozen = catalog.frozen_count(recipe.backbone, facts, recipe.frozen)
        file = Path(recipe.weights) if recipe.weights else None
        base = None if frozen is None else to_bytes(fetch_weights(backbone, file))
    except InputError as error:
        raise InputError(f"--set recipe: {error}") from None
    architecture = catalog.Architecture(
        backbone=backbone, classes=classes, resolution=settings.resolution or facts.resolution, frozen=frozen
    )
    # Named by content, since the frozen part's outputs are remembered under that name.
    weights = base and names.weights(backbone, hashlib.sha256(base).hexdigest())
    spec = ModelSpec.of(
        recipe, architecture, facts, weights=weights or None, split=name, size=len(split.labels) // 2
    )
    network, references = build_network(context, spec, base), None
    if settings.needs_references:
        print(f"Training {settings.references} reference models", file=sys.stderr)
        references = References.train(context, spec.reference_specs(settings.references), network, split)
    weights_known = with_pretrained(attacked.weights(), network)
    return replace(
        attacked, references=references, backbone=network.public_features, weights=lambda: weights_known
    )


def _write(out: Path, name: str, verdict: Verdict, records: list[dict[str, Any]]) -> None:
    from doubledip.reporting.report import render_report

    (out / "results.csv").write_text(csv_text(flat(verdict.rows)), encoding="utf-8")
    # It says who is a member.
    (out / "records.csv").touch(mode=0o600)
    (out / "records.csv").write_text(csv_text(records), encoding="utf-8")
    (out / "report.html").write_text(render_report(name, verdict, load_command=None), encoding="utf-8")
