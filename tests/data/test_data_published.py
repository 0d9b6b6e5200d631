"""Datasets in the layouts in which they are published."""

import numpy as np
import pytest
from pictures import resaved, textures

from doubledip.data import describe, from_arrays
from doubledip.errors import InputError

LABELS = ["a", "b"] * 6


@pytest.fixture
def table(tmp_path, save, images):
    """Write data/list.csv from its header and a function that gives each row, beside data/png/s0.png, ..."""
    for row, image in enumerate(images):
        save(f"data/png/s{row}.png", image)

    def table(header, line, name="list.csv", rows=range(12)):
        (tmp_path / "data" / name).write_text("\n".join([header, *map(line, rows)]))

    return table


@pytest.mark.parametrize("path", ["data", "data/list.csv"])
@pytest.mark.parametrize(
    ("header", "line", "grouped"),
    [
        ("lesion_id,image_id,dx,dx_type", lambda i: f"g{i // 2},s{i},{LABELS[i]},histo", True),
        ("image,a,b,UNK", lambda i: f"s{i},{1.0 - i % 2},{i % 2},0", False),
        (
            "Image Index,Finding Labels,Patient Age,Patient ID",
            lambda i: f"s{i}.png,{LABELS[i]},50,{i // 2}",
            True,
        ),
        ("id_code,diagnosis", lambda i: f"s{i},{LABELS[i]}", False),
        ("path,label", lambda i: f"png/s{i},{LABELS[i]}", False),
        ("scan,verdict", lambda i: f"s{i},{LABELS[i]}", False),
        ("file,class,study,subjectId", lambda i: f"s{i},{LABELS[i]},{i % 2},{i // 2}", True),
        ("file,class,video", lambda i: f"s{i},{LABELS[i]},{'Vv'[i % 2]}{i // 2}", True),
    ],
)
def test_published_manifests(load, images, table, path, header, line, grouped):
    table(header, line)
    expected = from_arrays(images, LABELS, np.arange(12) // 2 if grouped else None)
    assert load(path).catalog.fingerprint == expected.catalog.fingerprint


def test_settings_name_the_columns_that_cannot_be_guessed(load, images, table):
    table("who,image_id,view,side", lambda i: f"{i // 3},s{i},{LABELS[i]},left")
    with pytest.raises(InputError, match='label_column to one of "who", "image_id", "view", "side"'):
        load("data")
    with pytest.raises(InputError, match='there is no "veiw"; name one of "who"'):
        load("data", label_column="veiw")
    dataset = load("data", label_column="View", group_column="who", image_column="image_id")
    assert dataset.catalog.fingerprint == from_arrays(images, LABELS, np.arange(12) // 3).catalog.fingerprint


def test_groups_can_be_turned_off_and_missing_ones_are_named(load, table):
    table("image,label,patient_id", lambda i: f"s{i},{LABELS[i]},{i // 2 or ''}")
    assert load("data", group_column="none").catalog.groups is None
    facts = describe(load("data").catalog)
    assert facts["groups"] == 7
    assert "patient_id is missing for 2 images" in facts["warnings"][0]


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("image,label", lambda i: f"s{i},{'a|b' if i == 3 else 'a'}", r'line 5 has several labels, "a\|b"'),
        ("image,label", lambda i: f's{i},"{"a, b" if i == 3 else LABELS[i]}"', "line 5 has several labels"),
        ("image,Target", lambda i: f"s{i},{i} 25", "line 2 has several labels"),
        ("image,a,b", lambda i: f"s{i},{int(i < 4)},{int(i > 2)}", 'line 5 has several labels, "a", "b"'),
        ("image,dx,grade", lambda i: f"s{i},a,1", 'one of "image", "dx", "grade"'),
        ("left,right,label", lambda i: f"s{i},s{11 - i},a", "several columns name image files"),
        ("s0,a", lambda i: f"s{i},b", "not a header"),
    ],
)
def test_an_ambiguous_manifest_is_refused(load, table, header, line, message):
    table(header, line)
    with pytest.raises(InputError, match=message):
        load("data/list.csv")


def test_a_name_in_two_folders_needs_image_folder(save, load, images, table):
    table("id,label", lambda i: f"s{i},{LABELS[i]}")
    save("data/masks/s3.png", images[3] // 128)
    with pytest.raises(InputError, match=r"(?s)line 5 could mean.*masks/s3\.png"):
        load("data/list.csv")
    assert (
        load("data/list.csv", image_folder="png").catalog.fingerprint
        == from_arrays(images, LABELS).catalog.fingerprint
    )


@pytest.mark.parametrize("other", ["grade", "age"])
def test_a_table_beside_class_folders_gives_the_patients_but_not_the_classes(
    tmp_path, save, load, images, other
):
    for row, image in enumerate(images):
        save(f"set/{LABELS[row]}/s{row}.png", image)
    (tmp_path / "set/meta.csv").write_text(
        f"image,patient,{other}\n" + "".join(f"s{i},{i // 3},{i % 4}\n" for i in range(12))
    )
    assert (
        load("set").catalog.fingerprint == from_arrays(images, LABELS, np.arange(12) // 3).catalog.fingerprint
    )


def assert_split(dataset, images, train, test):
    for part, rows in ((dataset, train), (dataset.test, test)):
        expected = from_arrays(images[rows], np.array(LABELS)[rows])
        assert np.array_equal(part.read(range(len(part.catalog))), expected.read(range(len(rows))))
        assert np.array_equal(part.catalog.labels, expected.catalog.labels)


@pytest.mark.parametrize(
    "folders",
    [
        ("train/{}", "val/{}", "test/{}"),
        ("training_set/training_set/{}", "training_set/training_set/{}", "test_set/test_set/{}"),
        ("archive/Training/{}", "archive/Validation/{}", "archive/Testing/{}"),
        ("seg_train/{}", "seg_train/{}", "valid/{}"),
        ("{}/train", "{}/dev", "{}/test"),
    ],
)
def test_split_folders(save, load, images, folders):
    for row, image in enumerate(images):
        save(f"set/{folders[row // 4].format(LABELS[row])}/{row}.png", image)
    assert_split(load("set"), images, range(8), range(8, 12))
    assert len(load("set", split="all").catalog) == 12


def test_an_unlabelled_test_folder_is_named_and_validation_takes_its_place(save, load, images):
    for row, image in enumerate(images):
        save(f"set/{('train/{}', 'val/{}', 'test')[row // 4].format(LABELS[row])}/{row}.png", image)
    dataset = load("set")
    assert_split(dataset, images, range(4), range(4, 8))
    assert '"test" has no labelled images' in dataset.catalog.warnings[0]


def test_a_class_may_be_called_train(save, load, images):
    for row, name in enumerate(["train", "bus", "test tube"] * 2):
        save(f"set/{name}/{row}.png", images[row])
    assert load("set").catalog.classes == ("bus", "test tube", "train")


def test_splits_in_tables(load, images, table):
    table("id,label", lambda i: f"s{i},{LABELS[i]}", "train.csv", range(8))
    table("id,label", lambda i: f"s{i},{LABELS[i]}", "test.csv", range(8, 12))
    assert_split(load("data"), images, range(8), range(8, 12))
    table("id,label,Split", lambda i: f"s{i},{LABELS[i]},{'TRAIN' if i < 8 else 'test'}")
    assert_split(load("data/list.csv"), images, range(8), range(8, 12))


@pytest.mark.parametrize("path", ["set", "set/meta.csv"])
def test_one_table_for_images_in_split_folders(tmp_path, save, load, images, path):
    for row, image in enumerate(images):
        save(f"set/{'train' if row < 8 else 'test'}_images/s{row}.png", image)
    (tmp_path / "set/meta.csv").write_text("id,dx\n" + "".join(f"s{i},{LABELS[i]}\n" for i in range(12)))
    assert_split(load(path), images, range(8), range(8, 12))


def test_a_test_set_that_lies_apart(tmp_path, load, images):
    np.savez(tmp_path / "a.npz", images=images[:8], labels=LABELS[:8])
    np.savez(tmp_path / "b.npz", images=images[8:], labels=LABELS[8:])
    assert_split(load("a.npz", test=tmp_path / "b.npz"), images, range(8), range(8, 12))


@pytest.mark.parametrize(
    "names", [("{}_images", "{}_labels", "{}_patient_id"), ("x_{}", "y_{}", "subjects_{}")]
)
def test_splits_in_an_npz(tmp_path, load, images, names):
    arrays = (images, np.arange(12)[:, None] % 2, np.arange(12) // 2)
    parts = {"train": slice(4), "val": slice(4, 8), "test": slice(8, 12)}
    np.savez(
        tmp_path / "set.npz",
        classes=["a", "b"],
        **{
            n.format(split): a[rows]
            for split, rows in parts.items()
            for n, a in zip(names, arrays, strict=True)
        },
    )
    dataset = load("set.npz")
    assert_split(dataset, images, range(8), range(8, 12))
    assert describe(dataset.catalog)["groups"] == 4
    assert sorted(load("set.npz", split="validation").catalog.group_names) == list("2233")


def test_copies_of_test_images_are_not_trained_on(tmp_path, load):
    images, labels = textures(30), np.arange(30) % 2
    images[0], images[1] = images[20], resaved(images[21])
    np.savez(
        tmp_path / "set.npz", x_train=images[:20], y_train=labels[:20], x_test=images[20:], y_test=labels[20:]
    )
    catalog = load("set.npz").catalog
    assert (sorted(catalog.positions), len(catalog.test)) == (list(range(2, 20)), 10)
    assert "2 images left out of training" in catalog.warnings[0]


def test_spellings_of_one_label_are_merged_and_doubtful_ones_are_named(images):
    labels = ["Cat", "Cat", "cat", "CAT.\u200b", "A+", "A+", "A-", "A-", "?", "NULL", "unknown", "Cat*"]
    facts = describe(from_arrays(images, labels).catalog)
    assert facts["classes"] == {"A+": 2, "A-": 2, "Cat": 4, "Cat*": 1, "unknown": 1}
    for warning, expected in zip(
        facts["warnings"],
        [
            'read as one class, "Cat"',
            '"?", "NULL" is no label',
            '"Cat", "Cat*"',
            '"unknown" is read',
            "of one image",
        ],
        strict=True,
    ):
        assert expected in warning


def test_a_class_folder_without_images_is_named(tmp_path, save, load, images):
    for row, image in enumerate(images):
        save(f"set/{LABELS[row]}/{row}.png", image)
    (tmp_path / "set/c").mkdir()
    (tmp_path / "set/c/scan.nii").write_text("a volume")
    facts = describe(load("set").catalog)
    assert (facts["skipped_files"], facts["first_skipped_files"]) == (1, [str(tmp_path / "set/c/scan.nii")])
    assert facts["warnings"] == ['these folders hold no images, so they are not classes: "c"']


@pytest.mark.parametrize(
    "links", [{"a/x": ".", "a/y": "."}, {"a/x": "../.."}, {"a/x": "../b", "b/y": "../a"}]
)
def test_a_loop_of_links_is_refused(tmp_path, save, load, images, links):
    save("set/a/0.png", images[0])
    save("set/b/1.png", images[1])
    for link, target in links.items():
        (tmp_path / "set" / link).symlink_to(target)
    with pytest.raises(InputError, match="leads in a loop"):
        load("set")


def test_images_too_large_for_memory_are_refused_before_they_are_read(images):
    with pytest.raises(InputError, match=r"GB of memory.*set image_size to \d+ or less"):
        from_arrays(images, LABELS, image_size=4096).read([0] * 100_000)
