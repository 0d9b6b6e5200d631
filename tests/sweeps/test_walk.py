"""The README's walk from a folder of images to a served, protected model."""

import base64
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
    paths = [tmp_path / "scans" / name / f"{number}.png" for number, name in enumerate(names)]
    for image, path in zip(images, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    # The most typical image of its class, which the noise does not get wrong.
    typical = images[names == "=1+1"].mean(0).astype(np.uint8)
    Image.fromarray(typical).save(tmp_path / "new.png")

    # As written, but with a backbone that needs no download, fewer images and a free port.
    (sweep,) = re.findall(r"```yaml\n(.*?)```", WALK, re.DOTALL)
    sweep = sweep.replace("resnet18", TINY).replace("size: 200", "size: 80")
    sweep += f"weights: {{{TINY}: {inputs}/tiny.safetensors}}\nresolution: 32\nrecords: 10\n"
    (tmp_path / "scans.yaml").write_text(sweep)
    port = free_port()
    protect, serve, request, compare = re.findall(
        r"```sh\n(.*?)```", WALK.replace("5001", str(port)), re.DOTALL
    )
    tiny = f"--set backbone={TINY} --set weights={inputs}/tiny.safetensors --set resolution=32 --max-asr 99"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def shell(script):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed = shell(protect.replace("--out", f"{tiny} --out"))
    assert "no attack has an ASR above 99." in printed and printed.endswith("image,label\nnew.png,'=1+1\n")
    assert not (tmp_path / "doubledip-runs").exists()

    with Launched(["bash", "-c", serve], tmp_path / "log", cwd=tmp_path, env=environment) as server:
        server.until(lambda: "startup complete" in server.log.read_text() and listening(port))
        assert json.loads(shell(request)) == {"predictions": ["=1+1"]}
        answers = post(port, {"inputs": images.tolist()})
        assert np.mean(answers == names) > 0.7
        files = [{"image": base64.encodebytes(file.read_bytes()).decode()} for file in paths[:9]]
        assert post(port, {"dataframe_records": files, "params": {"scores": True}}) == answers[:9]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(port, {"inputs": [str(tmp_path / "new.png")]})

    import mlflow

    scored = doubledip.export(tmp_path / "protected", tmp_path / "scored", scores=True)
    scores = mlflow.pyfunc.load_model(scored).predict(images)
    assert isinstance(scores, pd.DataFrame) and list(scores.idxmax(axis=1)) == answers

    # The folder's model is also one that `audit` takes, with its class names.
    sets = [(images[part], names[part]) for part in (slice(80), slice(80, None))]
    audited = doubledip.audit(tmp_path / "protected", *sets, attacks="gap").results
    assert audited["acc"][0] == pytest.approx(100 * np.mean((answers == names)[80:]), abs=3)

    shell(compare)
    assert "dp(max_asr=60)" in (tmp_path / "report.html").read_text(encoding="utf-8")
