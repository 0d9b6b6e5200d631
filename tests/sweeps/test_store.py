import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from doubledip import InputError
from doubledip.spec.keys import key
from doubledip.storage.lease import Claim, holder, lease
from doubledip.storage.store import Store


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"!", lambda b: b + b"!"]
)
def test_a_damaged_blob_is_reported_and_never_returned(tmp_path, damage):
    store = Store(tmp_path)
    store.write("models/a", b"weights")
    assert store.read("models/a") == b"weights"
    (tmp_path / "models/a").write_bytes(damage((tmp_path / "models/a").read_bytes()))
    assert store.read("models/a") is None and store.digest("models/a") is None
    assert "models/a" in store.take_reports()[0]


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
    claim = Claim(host="far", table="far", renewed=time.time() - age, held=True)
    Store(tmp_path).write_json(f"leases/{key('sweep')}/other", asdict(claim))
    assert (holder(Store(tmp_path), "sweep") is not None) == blocks
