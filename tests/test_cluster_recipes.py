"""The recipes in cluster/, against their schemas and each other. Nothing here starts Ray."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from requests.utils import should_bypass_proxies
from ruamel.yaml import YAML

from doubledip.runner.growth import declared_workers

CLUSTER = Path(__file__).parents[1] / "cluster"
DOCKERFILE = (CLUSTER / "image/Dockerfile").read_text()
LAUNCHER = YAML(typ="safe").load(CLUSTER / "launcher/aws.yaml")
KUBERNETES = {
    (document["kind"], document.get("metadata", {}).get("name")): document
    for file in sorted(CLUSTER.glob("kuberay/*.yaml"))
    for document in YAML(typ="safe").load_all(file)
}
RAY_CLUSTER = KUBERNETES["RayCluster", "doubledip"]["spec"]
RAY_PODS = [group["template"] for group in (RAY_CLUSTER["headGroupSpec"], *RAY_CLUSTER["workerGroupSpecs"])]
SETTINGS = KUBERNETES["ConfigMap", "doubledip"]["data"]
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "MLFLOW_DISABLE_TELEMETRY": "true"}
#: Only ever compared with `no_proxy`, as text.
RAYS_OWN_REQUESTS = (
    "http://169.254.169.254/",
    "http://metadata.google.internal/",
    "https://usage-stats.ray.io/",
)


def values_of(key, tree):
    if isinstance(tree, dict):
        return ([tree[key]] if key in tree else []) + values_of(key, list(tree.values()))
    return [value for item in tree for value in values_of(key, item)] if isinstance(tree, list) else []


@pytest.fixture
def stand_ins(tmp_path):
    """Run a recipe with stand-ins for its commands, which record their arguments and environment."""
    (tmp_path / "bin").mkdir()

    def run(script, *arguments, commands, **variables):
        for name, body in commands.items():
            record = f'record() {{ env >{tmp_path}/$1.env; echo "${{@:2}}" >{tmp_path}/$1.args; }}'
            (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\ncd {tmp_path}\n{record}\n{body}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        environment = {"PATH": f"{tmp_path}/bin:{os.defpath}", **variables}
        return subprocess.run([CLUSTER / script, *arguments], env=environment, timeout=60).returncode

    def seen(name):
        lines = (tmp_path / f"{name}.env").read_text().splitlines()
        return (tmp_path / f"{name}.args").read_text().split(), dict(line.split("=", 1) for line in lines)

    return run, seen


def test_the_scripts_pass_shellcheck():
    shellcheck = shutil.which("shellcheck", path=sysconfig.get_path("scripts"))
    scripts = [*CLUSTER.glob("*/*.sh"), *CLUSTER.glob("*/*.sbatch")]
    result = subprocess.run([shellcheck, *scripts], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_the_head_needs_a_token_and_reaches_only_the_users_servers(stand_ins):
    run, seen = stand_ins
    variables = {
        "NODE_IP": "10.0.0.1",
        "RAY_AUTH_MODE": "disabled",
        "MLFLOW_TRACKING_URI": "https://me:word@mlflow.example.com:5000/x",
        "no_proxy": "*, 169.254.169.254,.internal,s3.example.com",
    }
    assert run("manual/head.sh", "--num-cpus=0", commands={"ray": 'record ray "$@"'}, **variables) == 0
    arguments, environment = seen("ray")
    assert {"--head", "--block", "--port=6379", "--dashboard-host=10.0.0.1", "--num-cpus=0"} <= set(arguments)
    assert environment.items() >= {**QUIET, "RAY_AUTH_MODE": "token"}.items()
    assert environment["http_proxy"] == environment["https_proxy"] == "http://127.0.0.1:9"
    direct = environment["no_proxy"]
    assert not any(should_bypass_proxies(url, direct) for url in RAYS_OWN_REQUESTS)
    for host in ("mlflow.example.com:5000", "s3.example.com", "10.9.8.7:5000"):
        assert should_bypass_proxies(f"http://{host}", direct)


@pytest.mark.parametrize("script", ["manual/head.sh", "manual/worker.sh"])
def test_no_node_starts_without_an_address(stand_ins, script):
    assert stand_ins[0](script, commands={"ray": "exit 0"}) == 1


@pytest.fixture
def slurm(stand_ins):
    def run(**commands):
        commands = {
            "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
            "getent": "echo 10.0.0.1 STREAM node1",
            "python": "[[ $2 == *secrets* ]] && echo made-up || (($(ls *.args 2>/dev/null | wc -l) >= $4))",
            "sleep": "exec /bin/sleep 0.05",
            "ray": 'echo $$ >>pids; [[ $3 == --head ]] && as=head; record ${as:-worker} "$@"\n'
            "exec /bin/sleep 50",
        } | commands
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURMD_NODENAME": "node1"}
        return stand_ins[0]("slurm/sweep.sbatch", "my.yaml", commands=commands, RECIPES=str(CLUSTER), **job)

    return run


def test_a_slurm_job_shares_one_token_and_ends_with_its_sweep(tmp_path, stand_ins, slurm):
    assert slurm(doubledip='record driver "$@"; exit 2') == 2
    seen = stand_ins[1]
    assert seen("driver")[0] == ["run", "my.yaml", "--address", "10.0.0.1:6379"]
    assert seen("worker")[0] == ["start", "--block", "--address=10.0.0.1:6379"]
    for name in ("head", "worker", "driver"):
        assert (
            seen(name)[1].items() >= {**QUIET, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "made-up"}.items()
        )
    assert "http_proxy" not in seen("driver")[1] and seen("driver")[1]["DOUBLEDIP_WORKERS"] == "none"
    for pid in (tmp_path / "pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_slurm_job_lets_its_driver_stop_before_ray_does(slurm):
    driver = "trap 'sleep; kill -0 $(cat pids) && exit 42' TERM; sleep; kill $PPID"
    driver += "; for _ in {1..400}; do sleep; done"
    assert slurm(doubledip=driver) == 42


def test_a_slurm_job_fails_if_ray_does(slurm):
    assert slurm(ray="exit 1", doubledip="exit 0") == 1


def test_the_launcher_passes_rays_schema_and_opens_no_port():
    ray = Path(importlib.util.find_spec("ray").origin).parent
    jsonschema.validate(LAUNCHER, json.loads((ray / "autoscaler/ray-schema.json").read_text()))
    assert LAUNCHER["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in LAUNCHER["head_start_ray_commands"][-1]
    assert values_of("AssociatePublicIpAddress", LAUNCHER) == [False] * len(LAUNCHER["available_node_types"])
    assert {f"--env={name}={value}" for name, value in QUIET.items()} <= set(
        LAUNCHER["docker"]["run_options"]
    )


def test_the_recipes_that_autoscale_describe_their_workers_and_give_them_gpus(monkeypatch):
    def declared(text):
        monkeypatch.setenv("DOUBLEDIP_WORKERS", text)
        (worker,) = declared_workers()
        return worker.cpus, worker.gpus

    docker, resources = LAUNCHER["docker"], LAUNCHER["available_node_types"]["gpu"]["resources"]
    (option,) = docker["head_run_options"]
    assert declared(option.removeprefix("--env=DOUBLEDIP_WORKERS=")) == (resources["CPU"], resources["GPU"])
    assert "--env=NVIDIA_VISIBLE_DEVICES=all" in docker["worker_run_options"]
    head = {variable["name"]: variable["value"] for variable in values_of("env", RAY_PODS[0])[0]}
    (limits,) = values_of("limits", RAY_PODS[1])
    assert declared(head["DOUBLEDIP_WORKERS"]) == (int(limits["cpu"]), int(limits["nvidia.com/gpu"]))


def test_kubernetes_objects_and_rays_pods_pass_the_strict_schemas():
    ours = ("RayCluster", "RayJob", "Kustomization")
    documents = [document for (kind, _), document in KUBERNETES.items() if kind not in ours]
    for document in [*documents, *({"apiVersion": "v1", "kind": "Pod", **pod} for pod in RAY_PODS)]:
        assert kubernetes_validate.validate(document, "1.33", strict=True) == "1.33"


def test_kubernetes_exposes_nothing_and_reports_nothing():
    assert RAY_CLUSTER["authOptions"] == {"mode": "token"}
    assert not re.search(
        "NodePort|LoadBalancer|hostPort|hostNetwork|ipBlock", json.dumps([*KUBERNETES.values()])
    )
    assert not {"Secret", "Ingress"} & {kind for kind, _ in KUBERNETES}
    assert SETTINGS.items() >= QUIET.items()
    assert values_of("configMapRef", RAY_PODS) == [{"name": "doubledip"}] * len(RAY_PODS)
    head = {variable["name"]: variable["value"] for variable in values_of("env", RAY_PODS[0])[0]}
    assert should_bypass_proxies(SETTINGS["MLFLOW_TRACKING_URI"], head["no_proxy"])
    assert not any(should_bypass_proxies(url, head["no_proxy"]) for url in RAYS_OWN_REQUESTS)


def test_kubernetes_objects_find_each_other():
    documents = list(KUBERNETES.values())
    for name, kind in (("mlflow", "Deployment"), ("postgres", "StatefulSet")):
        service, pod = KUBERNETES["Service", name]["spec"], KUBERNETES[kind, name]["spec"]["template"]
        assert service["selector"] == pod["metadata"]["labels"]
        assert values_of("port", service) == values_of("containerPort", pod)
    (command,) = values_of("command", KUBERNETES["Deployment", "mlflow"])
    options = dict(argument.split("=", 1) for argument in command[2:])
    assert SETTINGS["MLFLOW_TRACKING_URI"] == f"http://mlflow:{options['--port']}"
    assert f"mlflow:{options['--port']}" in options["--allowed-hosts"].split(",")
    assert ("RayCluster", *values_of("ray.io/cluster", documents)) in KUBERNETES

    created = re.findall(r"create secret generic (\S+)", (CLUSTER / "kuberay/README.md").read_text())
    used = values_of("secretRef", documents) + values_of("secretKeyRef", documents)
    assert {secret["name"] for secret in used} == set(created)
    applied = {*KUBERNETES["Kustomization", None]["resources"], "kustomization.yaml", "rayjob.yaml"}
    assert applied == {file.name for file in CLUSTER.glob("kuberay/*.yaml")}


def test_every_recipe_uses_the_image_that_the_dockerfile_builds():
    project = tomllib.loads((CLUSTER.parent / "pyproject.toml").read_text())["project"]
    images = values_of("image", [LAUNCHER, *KUBERNETES.values()])
    assert {image.split("/")[-1] for image in images} == {f"doubledip:{project['version']}", "postgres:17"}
    assert f"ARG RAY_VERSION={RAY_CLUSTER['rayVersion']}\n" in DOCKERFILE
    assert all(f"{name}={value}" in DOCKERFILE for name, value in {**QUIET, "RAY_AUTH_MODE": "token"}.items())
