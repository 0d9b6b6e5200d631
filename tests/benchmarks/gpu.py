"""Everything that should be checked and timed on a real GPU: python tests/benchmarks/gpu.py

It needs no data, weights or network, and imports neither Ray, MLflow nor ART. It prints a line for each
check, and exits with 1 if one failed or had no time left to run.
"""

import argparse
import sys
import time
import traceback
from functools import partial

import torch
from gpu_trial import EVERY_ATTACK, EVERY_DEFENSE, measured, plan, trained

from doubledip.defenses.privacy.noise import with_noise
from doubledip.models.catalog import BUILT_IN
from doubledip.models.device import exact_device
from doubledip.pipeline import cost, memory
from doubledip.pipeline.context import Context
from doubledip.runner.gpu import claim
from doubledip.runner.resources import Cluster, Node, allocate
from doubledip.sweep.jobs import Job

CPU = torch.device("cpu")


def outcome(device, trial, sigma=0.0):
    attacked, state = trained(Context(device), trial)
    return state | measured(Context(device), trial, attacked, sigma)


def runs(device, trial, sigma=0.0):
    found = outcome(device, trial, sigma)
    assert not any(values.isnan().any() for values in found.values())
    return f"labels {100 * found['gap.score'].float().mean():.0f}% of the records rightly"


def repeats(device, trial):
    torch.testing.assert_close(outcome(device, trial), outcome(device, trial), rtol=0, atol=0)
    return "identical weights and scores"


def agrees_with_cpu(device, trial):
    ours, theirs = (outcome(place, trial)["bim.score"] for place in (device, CPU))
    errors = (ours - theirs).abs() / theirs.clamp(min=1e-6)
    assert errors.median() < 0.005, errors
    return f"bim's distances differ by {errors.median():.2%} at the median, {errors.max():.2%} at worst"


def fits_its_estimate(device, trial):
    node = Node(8, 1, torch.cuda.get_device_properties(device).total_memory)
    job = Job(trial.target, (trial,), "", 1, frozenset())
    share = allocate(job, trial.settings.resources, Cluster([node], []), jobs=100)
    context = Context(device, batch=share.batch, gpu_room=0)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    measured(context, trial, trained(context, trial)[0])
    peak = torch.cuda.max_memory_allocated() + memory.CUDA_BYTES
    found = f"{peak / memory.GIB:.1f} GiB of an estimated {share.gpu_bytes / memory.GIB:.1f}"
    assert peak <= share.gpu_bytes, found
    return f"{found}, in batches of {share.batch} on {share.gpus:g} GPUs"


def keeps_to_its_share(device):
    torch.cuda.empty_cache()
    _, limit = claim(0.25)
    try:
        torch.empty(int(limit), dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:
        return f"refused {limit / memory.GIB:.1f} GiB"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    raise AssertionError("it took more than its share")


def speed(device, trial, sigma=0.0):
    context, began = Context(device), time.monotonic()
    attacked, _ = trained(context, trial)
    training = time.monotonic() - began
    found = measured(context, trial, attacked, sigma, records=16)
    attacking = time.monotonic() - began - training
    queries = sum(int(values.sum()) for name, values in found.items() if name.endswith(".queries"))
    images, cores = (
        trial.target.size * trial.target.recipe.epochs,
        cost.training_seconds(trial.target) / training,
    )
    return f"trains {images / training:.0f} images/s ({cores:.0f} cores), {queries / attacking:.0f} queries/s"


def noise_speed(device, count=2**24):
    began = time.monotonic()
    deviation = float(with_noise(torch.zeros(count, device=device), 1.0).std())
    assert abs(deviation - 1) < 0.01
    return f"{count / (time.monotonic() - began) / 1e6:.0f} million values/s"


def checks():
    """Each check by name, the most important first."""
    small = partial(plan, "resnet18", size=48)
    yield "a share is a limit", keeps_to_its_share
    yield "GPU and CPU agree", partial(agrees_with_cpu, trial=small("head", attacks="bim", epochs=10))
    for frozen in ("head", "50%"):
        for name, defense in EVERY_DEFENSE.items():
            yield f"{name}, frozen {frozen}", partial(runs, trial=small(frozen, defense=defense))
        attacks = [attack for name, attack in EVERY_ATTACK.items() if name != "art"]
        for sigma in (0.0, 0.02):
            trial = small(frozen, attacks=attacks)
            yield f"every attack, frozen {frozen}, sigma {sigma}", partial(runs, trial=trial, sigma=sigma)
    yield "dp through attention", partial(runs, trial=plan("swin_t", "80%", defense=EVERY_DEFENSE["dp"]))
    for backbone in BUILT_IN:
        yield f"{backbone} repeats", partial(repeats, trial=plan(backbone, 0, resolution=112, attacks="bim"))
    yield "dp's noise", noise_speed
    for backbone, facts in BUILT_IN.items():
        full = partial(plan, backbone, 0, resolution=facts.resolution)
        trial = full(size=64, epochs=1, attacks=[EVERY_ATTACK["oslo"], "span"])
        yield f"{backbone} fits its estimate", partial(fits_its_estimate, trial=trial)
        trial = full(size=256, attacks={"hsj": 100}, smoothing={"samples": 16})
        yield f"{backbone} speed, smoothed hsj", partial(speed, trial=trial, sigma=0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the checks whose name holds this text")
    parser.add_argument("--minutes", type=float, default=8, help="start no check after this time")
    arguments, device = parser.parse_args(), exact_device()
    if device == CPU:
        sys.exit(f"torch {torch.__version__} finds no GPU")
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    deadline, passed = time.monotonic() + 60 * arguments.minutes, True
    for name, check in checks():
        if arguments.only not in name:
            continue
        began = time.monotonic()
        try:
            status, found = ("ok", check(device)) if began < deadline else ("NOT RUN", "out of time")
        except Exception:
            status, found = "FAILED", traceback.format_exc()
        passed &= status == "ok"
        print(f"{status:8}{name} ({time.monotonic() - began:.1f} s): {found}", flush=True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
