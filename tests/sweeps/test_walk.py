"""The README's walk from a folder of images to a served, protected model."""

import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import TINY, Launched, free_port, listening
from PIL import Image

import doubledip

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
WALK = README.partition("## Your own images")[2].partition("\n## ")[0]


def post(port, body):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    return json.load(urllib.request.urlopen(request))["predictions"]


def test_the_readme_walk(inputs, tmp_path):
    data = np.load(inputs / "digits.npz")
    images, names = data["images"][data["labels"] >= 7], data["classes"][data["labels"][data["labels"] >= 7]]
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        (tmp_path / "scans" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "scans" / name / f"{number}.png")
    Image.fromarray(images[names == "=1+1"][0]).save(tmp_path / "new.png")

    # As written, but with a backbone that needs no download, fewer images and a free port.
    (sweep,) = re.findall(r"```yaml\n(.*?)```", WALK, re.DOTALL)
    sweep = sweep.replace("resnet18", TINY).replace("size: 200", "size: 80")
    sweep += f"weights: {{{TINY}: {inputs}/tiny.safetensors}}\nresolution: 32\nrecords: 10\n"
    (tmp_path / "scans.yaml").write_text(sweep)
    port = free_port()
    script = "".join(re.findall(r"```sh\n(.*?)```", WALK, re.DOTALL)).replace("5001", str(port))
    *commands, serve = script.splitlines()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = {}
    for command in commands:
        if "runs:/ID" in command:
            command = command.replace("runs:/ID/model", printed["models"].split(",")[-1].strip())
        done = subprocess.run(
            ["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        printed[command.split()[1]] = done.stdout
    assert printed["predict"] == "image,label\nnew.png,'=1+1\n"

    with Launched(["bash", "-c", serve], tmp_path / "log", cwd=tmp_path, env=environment) as server:
        server.until(lambda: "startup complete" in server.log.read_text() and listening(port))
        answers = post(port, {"inputs": images.tolist()})
        assert np.mean(answers == names) > 0.7
        assert set(post(port, {"inputs": images[:9].tolist(), "params": {"scores": True}})) <= set(names)
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(port, {"inputs": [str(tmp_path / "new.png")]})

    import mlflow

    scored = doubledip.export(tmp_path / "protected", tmp_path / "scored", scores=True)
    scores = mlflow.pyfunc.load_model(scored).predict(images)
    assert isinstance(scores, pd.DataFrame) and np.mean(scores.idxmax(axis=1) == answers) > 0.9

    # The folder's model is also one that `audit` takes, with its class names and its smoothing.
    sets = [(images[part], names[part]) for part in (slice(80), slice(80, None))]
    audited = doubledip.audit(tmp_path / "protected", *sets, attacks="gap").results
    assert audited["sigma"][0] == 0.02 and audited["acc"][0] > 70
