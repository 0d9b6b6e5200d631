"""An audit from start to end."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from doubledip.auditing.attacker import Attacker
from doubledip.auditing.checks import Checks, logits_for
from doubledip.auditing.choice import Choice, choose_attacks
from doubledip.auditing.labels import best_accuracy, number_labels, numberings
from doubledip.auditing.model import AuditedModel, Loader
from doubledip.auditing.modules import speed_up
from doubledip.auditing.outputs import Outputs, read_outputs
from doubledip.auditing.results import Audit, exposure_lines, with_groups, write_files
from doubledip.auditing.sets import Sets, read_sets
from doubledip.auditing.settings import AuditSettings
from doubledip.errors import InputError
from doubledip.models.device import exact_device
from doubledip.models.pixels import to_tensor
from doubledip.pipeline.context import Context
from doubledip.pipeline.evaluate import Evaluator
from doubledip.pipeline.rows import Row
from doubledip.pipeline.split import STARTS, Split
from doubledip.pipeline.stored_features import load_features
from doubledip.reporting.tables import flat
from doubledip.reporting.verdict import judge
from doubledip.storage.workspace import Workspace

BATCH = 32
#: Attacks that work on all the records at once hold up to this many of each set, if `records` is no more.
MOST_HELD = 5000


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
    audited = Loader(settings, workspace, device, trust_code).load(model, weights)
    settings, checks = _with_own_smoothing(settings, audited), Checks(strict=settings.checks)
    with tempfile.TemporaryDirectory() as scratch:
        sets = read_sets(
            members,
            nonmembers,
            settings,
            card=audited.protected.card if audited.protected else None,
            preprocessing=audited.preprocessing,
            limit=_records_to_read(settings),
            cache=Path(scratch, "cache"),
        )
        checks.of_sets(sets)
    _say_what_it_gets(audited, sets)
    if sets.framed:
        read_at = {"resize": sets.images.shape[1:3], "crop": None}
        audited = replace(audited, preprocessing=audited.preprocessing.model_copy(update=read_at))
    cores = int(settings.resources.cpu or 0) or torch.get_num_threads()
    workers = cores if device.type == "cpu" and audited.differentiable else 1
    batch = settings.resources.batch or (audited.protected.batch if audited.protected else BATCH)
    context = Context(device, batch=batch, threads=cores, workers=workers)
    if audited.protected and audited.protected.network.head_only:
        load_features(context, audited.protected.network, sets.images, "", lambda share: None)
    outputs, split, logits = _match(audited, sets, settings, context)
    attacker = Attacker(context, settings, outputs, split, logits, _class_names(outputs, split, sets))
    choice = choose_attacks(attacker)
    checks.of_model(outputs, split, logits, context)
    rows, records = _attack(attacker, choice, sets, checks.warnings)
    verdict = judge(rows, settings.max_asr)
    if out:
        write_files(out, audited.name, verdict, records)
    summary = verdict.summary() | {"model": audited.name, "acc_members": rows[0].metrics["acc_members"]}
    return Audit(rows, pd.DataFrame(flat(rows)), pd.DataFrame(records), summary)


def _with_own_smoothing(settings: AuditSettings, audited: AuditedModel) -> AuditSettings:
    if not audited.protected:
        return settings
    own = {"sigma": (audited.protected.card.sigma,), "samples": audited.protected.card.samples}
    unset = {name: value for name, value in own.items() if name not in settings.smoothing.model_fields_set}
    return settings.model_copy(update={"smoothing": settings.smoothing.model_copy(update=unset)})


def _records_to_read(settings: AuditSettings) -> int | None:
    """How many of each set; None for all, since a recipe's models are trained on halves of everything."""
    # The default attacks, which are not chosen yet, include one that works on all the records.
    held = MOST_HELD if not settings.attacks or any(each.all_at_once for each in settings.attacks) else 0
    scored = max([settings.records, *(attack.records or 0 for attack in settings.attacks)])
    return None if settings.recipe else max(held, scored)


def _say_what_it_gets(audited: AuditedModel, sets: Sets) -> None:
    height, width = sets.images.shape[1:3]
    steps = audited.preprocessing.as_options().replace("--set ", "")
    given = f"after {steps}" if steps else "as RGB in [0, 1]"
    print(f"The images are read at {height} x {width}, and the model gets them {given}.", file=sys.stderr)


def _match(
    audited: AuditedModel, sets: Sets, settings: AuditSettings, context: Context
) -> tuple[Outputs, Split, torch.Tensor]:
    """How the model answers, the records with their labels numbered as it does, and its logits for them."""

    def ways(order: tuple[str, ...] | None) -> dict[str, dict[str, int]]:
        if order:
            return {"as given": {name: number for number, name in enumerate(order)}}
        return numberings(sets.classes, [each.catalog for each in sets.datasets])

    sample = sets.blind_order[:BATCH]
    accuracy = partial(best_accuracy, sets.class_names[sample], ways(settings.classes))
    pixels = to_tensor(sets.images[sample], context.device)
    outputs = read_outputs(audited, pixels, sets.classes, accuracy)
    if isinstance(audited.ask, torch.nn.Module) and pixels.is_cpu:
        speed_up(audited.ask, lambda: outputs.model(pixels))
    logits = logits_for(outputs.model, sets.images, context)
    if not logits.isfinite().all():
        raise InputError(f"{audited.name} returned NaN or infinite scores for some images; check its weights")
    predicted = logits.argmax(-1).numpy()
    labels = number_labels(
        sets.class_names, ways(outputs.classes or settings.classes), predicted, outputs.count
    )
    starts = sets.images[sets.blind_order[:STARTS]]
    split = Split(sets.images, labels, sets.member, np.zeros(len(labels), bool), starts, sets.groups)
    return outputs, split, logits


def _class_names(outputs: Outputs, split: Split, sets: Sets) -> list[str]:
    """The class of each output. One that no record has is called by its number."""
    known = dict(zip(split.labels.tolist(), sets.class_names.tolist(), strict=True))
    return [known.get(number, str(number)) for number in range(outputs.count or split.labels.max() + 1)]


def _attack(
    attacker: Attacker, choice: Choice, sets: Sets, warnings: list[str]
) -> tuple[list[Row], list[dict[str, Any]]]:
    """A row for each sigma, and the lines of records.csv."""
    settings = attacker.settings.model_copy(update={"attacks": choice.attacks})
    attacked = attacker.attacked(settings.needs_references)
    protected, bare = attacker.outputs.audited.protected, None
    if protected and protected.card.defense:  # Whoever holds the weights can leave out its way of answering.
        bare = replace(attacked, model=protected.unsmoothed).without_answer()
    evaluator = Evaluator(attacker.context, settings, attacked, attacker.classes, attacker.traits, bare=bare)
    name, rows, records = attacker.outputs.audited.name, [], []
    for sigma in settings.smoothing.sigma:
        print(
            f"Attacking at sigma {sigma}: {', '.join(a.label for a in settings.attacks_at(sigma))}",
            file=sys.stderr,
        )
        found = with_groups(evaluator.evaluate(sigma), evaluator.evaluate(0), sets)
        details = found.details | {
            "required": {access: choice.required(each) for access, each in found.details["required"].items()},
            "warnings": [*warnings, *found.details["warnings"]],
        }
        rows.append(
            Row(
                {"model": name, "sigma": sigma},
                "finished",
                found.metrics,
                details,
                model_uri=name,
                access=settings.access,
                fingerprint=" and ".join(each.catalog.fingerprint for each in sets.datasets),
                grouped_by=sets.datasets[0].catalog.grouped_by if sets.names_groups else (),
                summaries={attack.column: attack.summary() for attack in choice.attacks},
            )
        )
        column = {"sigma": sigma} if len(settings.smoothing.sigma) > 1 else {}
        records += [column | line for line in exposure_lines(found.scores, sets)]
    return rows, records
