import errno

import pytest
import torch

from doubledip import InputError
from doubledip.errors import TrainingDiverged
from doubledip.runner.growth import NodeWait, declared_workers
from doubledip.runner.resources import Cluster, Node
from doubledip.runner.schedule import LOSSES, Ending, Schedule
from doubledip.runner.worker import classify
from doubledip.storage.workspace import Workspace
from doubledip.sweep.jobs import jobs_left
from doubledip.sweep.state import Failure
from doubledip.sweep.sweep import Sweep

CPUS = Cluster([Node(8)], [])
GPUS = Cluster([Node(32, 4)] * 2, [])


@pytest.fixture
def scheduled(tmp_path):
    def schedule(cluster, *overrides):
        (tmp_path / "s.yaml").write_text(
            "grid: {backbone: resnet18, dataset: cifar10, size: 500}\nattacks: gap"
        )
        jobs = jobs_left(Sweep(tmp_path / "s.yaml", Workspace(tmp_path), overrides).state)
        closed = []
        plan = Schedule(jobs, cluster, closed=lambda *ended: closed.append(ended), retried=lambda *_: None)
        return plan, closed

    return schedule


def start_all(schedule):
    tasks = []
    while task := schedule.start(str(len(tasks))):
        tasks.append(task)
    return tasks


def test_long_trials_start_first(scheduled):
    schedule, _ = scheduled(CPUS, "frozen=[head, scratch, 40]")
    assert [task.job.model.architecture.frozen for task in start_all(schedule)] == [None, 40, 60]


def test_small_trials_share_a_gpu_unless_there_are_gpus_to_spare(scheduled):
    many = start_all(scheduled(GPUS, f"seed={list(range(100))}", "resolution=64")[0])[0].allocation
    large = start_all(scheduled(GPUS, f"seed={list(range(100))}", "backbone=vgg19", "frozen=0")[0])[
        0
    ].allocation
    few = start_all(scheduled(GPUS, "resolution=64")[0])[0].allocation
    assert many.gpus < large.gpus and few.gpus == 1
    assert many.cpus / many.gpus == 8 and many.batch == few.batch


def test_a_trial_that_fits_no_node_is_refused_unless_the_cluster_can_grow(scheduled):
    with pytest.raises(InputError, match="1 GPUs"):
        scheduled(CPUS, "resources.gpu=1")
    growing = Cluster([Node(0)], [Node(16, 4)])
    assert start_all(scheduled(growing)[0])[0].allocation.gpus > 0


def test_a_head_with_cpus_still_asks_for_the_gpus_that_its_cluster_can_add(scheduled, monkeypatch):
    monkeypatch.setenv("DOUBLEDIP_WORKERS", "cpu=48, gpu=4, gpu_gib=22")
    cluster = Cluster([Node(8)], declared_workers())
    share = start_all(scheduled(cluster)[0])[0].allocation
    assert share.gpus > 0 and cluster.gpu_bytes == 22 * 2**30


@pytest.mark.parametrize("text", ["48", "gpu=4", "cpu=many", "cpu=4,gpus=1", "cpu=0", "cpu=inf"])
def test_a_mistaken_description_of_the_workers_is_refused(monkeypatch, text):
    monkeypatch.setenv("DOUBLEDIP_WORKERS", text)
    with pytest.raises(InputError, match=r"DOUBLEDIP_WORKERS.*cpu=48"):
        declared_workers()


def test_only_the_wait_for_a_node_that_does_not_exist_is_limited():
    wait, wanted = NodeWait(0, print), [Node(2, 0.5), Node(64, 1)]
    assert wait.check(wanted, [Node(8, 1)]) is None
    with pytest.raises(InputError, match=r"no node with 2 CPUs and 0\.5 GPUs joined"):
        wait.check(wanted, [Node(8)])


def test_reference_models_go_ahead_of_their_trial_side_by_side(scheduled):
    schedule, _ = scheduled(CPUS, "frozen=50", "attacks=lira", "references=4")
    ahead = start_all(schedule)
    assert len(ahead) == 5 and not any(task.job.trials for task in ahead)
    for attempt in "0123":
        schedule.end(attempt, Ending.FINISHED, None)
    assert schedule.start("early") is None
    schedule.end("4", Ending.FINISHED, None)
    assert schedule.start("last").job.trials


def test_a_failed_shadow_model_fails_its_trial_once(scheduled):
    schedule, closed = scheduled(CPUS, "frozen=50", "threshold=shadow")
    start_all(schedule)
    for attempt in "01":
        schedule.end(attempt, Ending.FAILED, Failure("diverged"))
    assert [failure.cause for job, failure in closed if job.trials] == ["diverged"] and not schedule.open


@pytest.mark.parametrize("ending", [Ending.LOST, Ending.OUT_OF_MEMORY, Ending.FAILED])
def test_retries_end_and_never_change_the_training(scheduled, ending):
    schedule, closed = scheduled(GPUS, "resources.gpu=0.25", "resources.batch=64")
    tried = []
    while task := schedule.start("attempt"):
        tried.append(
            (task.allocation.batch, task.allocation.gpus, task.allocation.threads, task.job.model.name)
        )
        schedule.end("attempt", ending, Failure("cause"))
    expected = {
        Ending.LOST: [(64, 0.25)] * LOSSES,
        Ending.OUT_OF_MEMORY: [(64, 0.25), (16, 0.5), (4, 1), (1, 1)],
        Ending.FAILED: [(64, 0.25)],
    }
    assert [each[:2] for each in tried] == expected[ending]
    assert len({each[2:] for each in tried}) == len(closed) == 1


def test_a_job_that_keeps_getting_further_is_retried_without_limit(scheduled):
    schedule, closed = scheduled(CPUS)
    for step in range(1, 3 * LOSSES):
        schedule.start("attempt")
        schedule.advance("attempt", "training", step)
        schedule.end("attempt", Ending.LOST, Failure("preempted"))
    assert not closed


@pytest.mark.parametrize(
    ("message", "ending"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", Ending.OUT_OF_MEMORY),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", Ending.OUT_OF_MEMORY),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", Ending.OUT_OF_MEMORY),
        ("GET was unable to find an engine to execute this computation", Ending.OUT_OF_MEMORY),
        ("CUDA error: uncorrectable ECC error encountered", Ending.LOST),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", Ending.LOST),
        ("Expected all tensors to be on the same device, but found cuda:0 and cpu", Ending.FAILED),
    ],
)
def test_a_gpus_errors_are_told_apart(message, ending):
    assert classify(RuntimeError(message)) is ending


def test_errors_are_told_apart():
    with pytest.raises(RuntimeError) as real:
        torch.empty(2**60, dtype=torch.uint8)
    assert (
        classify(real.value) is classify(torch.OutOfMemoryError("CUDA out of memory")) is Ending.OUT_OF_MEMORY
    )
    assert classify(OSError("AWS Error NETWORK_CONNECTION")) is Ending.LOST
    assert classify(OSError(errno.ENOSPC, "full")) is classify(TrainingDiverged()) is Ending.FAILED
