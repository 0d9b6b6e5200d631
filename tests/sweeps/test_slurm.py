"""cluster/slurm under a real Slurm of one node."""

import contextlib
import re
import secrets
import shutil
from pathlib import Path

import psutil
import pytest
from harness import assert_tracked, numbers, run_bare, runs, wait_for, write_sweep
from hosts import Island

import doubledip

pytestmark = pytest.mark.cluster

RECIPES = Path(__file__).parents[2] / "cluster"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=4000 Gres=gpu:4
PartitionName=all Nodes=localhost Default=YES
"""


@pytest.fixture
def slurm(tmp_path):
    if not shutil.which("sbatch"):
        pytest.skip("needs Slurm: Debian's slurm-wlm")
    with contextlib.ExitStack() as stack:
        island = Island(stack, tmp_path)
        folder = island.scratch
        folder.chmod(0o755)  # munged insists that its socket can be reached.
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, cpus=psutil.cpu_count()))
        # Slurm wants a device file for each GPU. Ray finds no GPU behind these, so the trials use the CPU.
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null,/dev/zero,/dev/full,/dev/urandom\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (key := folder / "key").touch(0o600)
        key.write_bytes(secrets.token_bytes(64))
        island.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("pid", "seed")]
        munge = island.start("munge", "munged", "-F", f"--socket={folder}/munge", f"--key-file={key}", *files)
        munge.until((folder / "munge").exists)
        island.start("slurmctld", "slurmctld", "-D")
        node = island.start("slurmd", "slurmd", "-D")
        node.until(lambda: "idle" in island.run("sinfo", "--noheader", "--format=%T"), 60)
        yield island


def test_a_job_that_is_cancelled_resumes_and_survives_a_requeue(slurm, inputs, tmp_path):
    home, log = tmp_path / "home", tmp_path / "job.log"
    resources = {"checkpoint_seconds": 0.2, "cpu": 1, "batch": 64}
    file = write_sweep(tmp_path, inputs, grid={"frozen": 0}, training={"epochs": 800}, resources=resources)
    log.touch()

    def submit():
        script = [RECIPES / "slurm/sweep.sbatch", file, "--home", home]
        options = ["--parsable", "--nodes=1", f"--output={log}"]
        return slurm.run("sbatch", *options, *script, RECIPES=str(RECIPES)).strip()

    def facts(job):
        return dict(re.findall(r"(\w+)=(\S+)", slurm.run("scontrol", "show", "job", job)))

    def checkpoint():
        return max((each.stat().st_mtime for each in home.glob("store/checkpoints/*/running")), default=0)

    def interrupt(job, command, state):
        before = checkpoint()
        wait_for(lambda: checkpoint() > before, 240, log)
        slurm.run(*command, job)
        wait_for(lambda: facts(job)["JobState"] == state, 120, log)
        assert_nothing_runs()
        assert checkpoint()
        # If Ray goes down first it takes the driver with it, whose claim then has to expire.
        wait_for(lambda: list(doubledip.status(file, home=home)["status"]) == ["waiting"], 90, log)

    def assert_nothing_runs():
        wait_for(lambda: not any(re.search(r"\bray\b", line) for line in slurm.processes().values()), 20, log)

    interrupt(submit(), ["scancel"], "CANCELLED")
    interrupt(job := submit(), ["scontrol", "requeue"], "PENDING")
    # Slurm would hold a requeued job back for two minutes.
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: facts(job)["JobState"] in ("COMPLETED", "FAILED"), 240, log)
    assert facts(job).items() >= {"ExitCode": "0:0", "Restarts": "1"}.items(), log.read_text()
    assert_nothing_runs()
    assert "Traceback" not in log.read_text()
    results = doubledip.results(file, home=home)
    assert numbers(results) == numbers(run_bare(file, tmp_path / "calm"))
    assert_tracked(runs(home), results)
