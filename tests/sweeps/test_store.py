import errno
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import pytest

from doubledip import InputError
from doubledip.spec.keys import key
from doubledip.storage import lease as leases
from doubledip.storage.lease import Claim, holder, lease
from doubledip.storage.store import Store

FAR = f"leases/{key('sweep')}/other"


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"!", lambda b: b + b"!"]
)
def test_a_damaged_blob_is_reported_and_never_returned(tmp_path, damage):
    store = Store(tmp_path)
    store.write("models/a", b"weights")
    assert store.read("models/a") == b"weights"
    (tmp_path / "models/a").write_bytes(damage((tmp_path / "models/a").read_bytes()))
    assert store.read("models/a") is None and "models/a" in store.take_reports()[0]
    assert (tmp_path / "models/a").exists(), "a read deletes nothing"
    Store(tmp_path).discard_damaged()
    assert store.digest("models/a") is None and not [f for f in tmp_path.rglob("*") if f.is_file()]


def test_a_blob_that_was_made_again_is_not_discarded(tmp_path):
    store = Store(tmp_path)
    store.write("models/a", b"weights")
    os.truncate(tmp_path / "models/a", 25)
    assert store.read("models/a") is None
    store.write("models/a", b"again")
    store.discard_damaged()
    assert store.read("models/a") == b"again"


class Torn:
    """A file as S3 reads it: each call gets what the object holds by then."""

    def __init__(self, path, rewrite):
        self.path, self.rewrite, self.at = path, rewrite, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def seek(self, offset, whence=0):
        self.at = offset + whence // 2 * self.path.stat().st_size

    def tell(self):
        return self.at

    def read(self, count=None):
        found = self.path.read_bytes()[self.at :][:count]
        self.at += len(found)
        self.rewrite()
        return found


def far_claim(store, age=0):
    claim = Claim(host="far", table="far", renewed=round(time.time() - age, 1), held=True)
    store.write_json(FAR, asdict(claim))


def test_a_claim_that_is_renewed_during_a_read_still_counts(tmp_path, monkeypatch):
    store, ages = Store(tmp_path), [0]
    far_claim(store, 1)
    monkeypatch.setattr(
        store.files, "open", lambda name: Torn(tmp_path / name, lambda: ages and far_claim(store, ages.pop()))
    )
    assert holder(store, "sweep").host == "far" and not ages and store.take_reports() == []


def test_nfs_cached_misses_and_stale_handles_hide_nothing(tmp_path, monkeypatch):
    """The client remembers each name as missing until the folder above it has been opened."""
    store, opened, stale = Store(tmp_path), set(), [errno.ESTALE] * 2
    store.write_json("findings/model/row", ["leaks"])
    real_open, real_scandir = Path.open, os.scandir

    def look_up(path):
        if not all(tmp_path / each in opened for each in path.relative_to(tmp_path).parents):
            raise FileNotFoundError(errno.ENOENT, "cached miss")

    def nfs_open(path, *mode):
        look_up(path)
        if stale:
            raise OSError(stale.pop(), "Stale file handle")
        return real_open(path, *mode)

    def nfs_scandir(path):
        look_up(path)
        opened.add(path)
        return real_scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", nfs_open)
        patch.setattr(os, "scandir", nfs_scandir)
        assert store.read_json("findings/model/row") == ["leaks"] and not stale
        opened.clear()
        assert store.read_folders(["findings/model"]) == {"findings/model": [["leaks"]]}
        assert store.read("findings/model/other") is None and store.take_reports() == []


def test_a_shared_blob_outlives_its_copy_and_leaves_nothing_behind(tmp_path):
    store, weights = Store(tmp_path / "store"), os.urandom(10_000)
    store.write("models/a", b"curves" + weights)
    for copy in (copies := [tmp_path / "first", tmp_path / "second"]):
        copy.write_bytes(b"another header" + weights)
        store.share("models/a", copy)
    assert (tmp_path / "store/models/a").stat().st_size < 100 and copies[0].samefile(copies[1])
    for copy in copies:
        copy.unlink()
    assert store.read("models/a") == b"curves" + weights and store.names("models") == {"models/a"}
    os.truncate(tmp_path / "store/models/a.shared", 9_999)
    assert store.digest("models/a") is None
    store.write("models/a", b"new")
    assert len(list(tmp_path.glob("store/models/*"))) == 1 and store.read("models/a") == b"new"


def test_a_store_of_a_later_format_is_refused(tmp_path):
    Store(tmp_path).open(create=True)
    assert json.loads((tmp_path / "format.json").read_text()) == {"format": 1}
    (tmp_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade"):
        Store(tmp_path).open(create=False)


def test_of_many_contenders_one_holds_the_lease(tmp_path):
    refused = []

    def contend(_):
        try:
            with lease(Store(tmp_path), "sweep"):
                deadline = time.monotonic() + 20
                while len(refused) < 5 and time.monotonic() < deadline:
                    time.sleep(0.01)
                return True
        except InputError as error:
            refused.append(error)
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(contend, range(6))) == 1
    assert holder(Store(tmp_path), "sweep") is None


@pytest.mark.parametrize(("age", "blocks"), [(5, True), (120, False)])
def test_a_holder_on_another_host_counts_until_it_falls_silent(tmp_path, age, blocks):
    far_claim(Store(tmp_path), age)
    assert (holder(Store(tmp_path), "sweep") is not None) == blocks


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 1.5)


@pytest.mark.parametrize("readable", [True, False])
def test_a_restarted_container_waits_out_its_predecessor(tmp_path, quick_leases, capsys, readable):
    store, began = Store(tmp_path), time.time()
    far_claim(store)
    if not readable:
        os.truncate(tmp_path / FAR, 30)
    with lease(store, "sweep"):
        assert time.time() - began > 1.4 and not (tmp_path / FAR).exists()
    assert capsys.readouterr().err.count("Waiting up to") == 1


def test_a_holder_on_another_host_that_renews_is_not_waited_for(tmp_path):
    store = Store(tmp_path)
    far_claim(store, 3)
    (renewal := threading.Timer(0.5, far_claim, [store])).start()
    with pytest.raises(InputError, match=r"already running.* far"), lease(store, "sweep"):
        pass
    renewal.join()
    assert store.names(FAR.rpartition("/")[0]) == {FAR}


@pytest.mark.parametrize("taken_over", [True, False])
def test_a_holder_that_was_cut_off_goes_on_only_if_nobody_took_over(tmp_path, quick_leases, taken_over):
    store, connected = Store(tmp_path), threading.Event()
    put = store.files.put
    with lease(store, "sweep") as claim:
        # Its next renewal hangs after it has seen its own claim, and is written only after the takeover.
        store.files.put = lambda *blob: connected.wait() and put(*blob)
        time.sleep(1.7)
        if taken_over:
            shutil.rmtree(tmp_path / "leases")
            far_claim(Store(tmp_path))
        connected.set()
        time.sleep(0.5)
        assert claim.held != taken_over
