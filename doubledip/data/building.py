"""From a listing to its catalog: which rows are kept, in which class, in which group and on which side."""

from collections import Counter
from dataclasses import replace

import numpy as np

from doubledip.data.catalog import Catalog
from doubledip.data.groups import group_numbers, merge, renumber
from doubledip.data.labels import all_integers, class_names, class_warnings, number_classes, tidy
from doubledip.data.names import SPLITS
from doubledip.data.source import LARGEST_DEFAULT_SIDE, Listing, Shape, Source, a_few, counted, some
from doubledip.data.survey import survey
from doubledip.errors import InputError


class CatalogBuilder:
    """Decodes every image once. A "place" below is an index into `rows`, the listing's rows that are used.

    `usual_shape` is given for a built-in dataset: its working size, should its images differ in size.
    """

    def __init__(self, listing: Listing, source: Source, usual_shape: Shape | None) -> None:
        self.listing, self.source, self.usual_shape = listing, source, usual_shape
        self.splits = tuple(split for split in SPLITS if split in (listing.splits or ()))
        self.class_of, changes = class_names(listing.labels)
        self.warnings = [*listing.warnings, *changes]
        used, tested = self._choose_splits()
        self.rows = np.flatnonzero(used & np.array([bool(self.class_of[x]) for x in listing.labels], bool))
        self.tested = tested[self.rows]
        if self.tested.all():
            raise InputError("it lists no images to train on; add some")
        self.class_names = np.array([self.class_of[label] for label in listing.labels], np.object_)[self.rows]
        self.seen = survey(listing.pixels, self.rows)

    def build(self) -> Catalog:
        image, copy_set = self.seen.image, self._copy_sets()
        test = self._distinct(self.tested)
        leaked = ~self.tested & np.isin(copy_set, copy_set[test])
        pool = self._distinct(~self.tested & ~leaked)
        self._warn(np.flatnonzero(leaked), "{} left out of training for copying a test image")
        if not len(pool):
            raise InputError(
                "no training image is left, since all are copies of test images or of each other"
            )
        classes, labels = number_classes(self.class_names[pool].tolist())
        self.warnings += class_warnings(classes, labels)
        known = np.isin(self.class_names[test], classes)
        if unknown := sorted(set(self.class_names[test[~known]])):
            self._warn(
                test[~known],
                f"the test set has {{}} left out for a class that training lacks ({a_few(unknown)})",
            )
        test = test[known]

        named = self._named_groups()
        groups = merge([copy_set, *map(group_numbers, named.values())])
        names = np.array([next(filter(None, row), "") for row in zip(*named.values(), strict=True)], str)
        self._warn_of_copies(pool, copy_set)
        if named:
            self._warn_of_groups(pool, test, groups, names, a_few(list(named)))

        def catalog_of(places: np.ndarray) -> Catalog:
            number = {name: number for number, name in enumerate(classes)}
            together = bool(named) or len(set(groups[places].tolist())) < len(places)
            declared = self.listing.declared_classes
            return Catalog(
                fingerprint="",
                classes=classes,
                labels=np.array([number[name] for name in self.class_names[places]], np.int64),
                groups=renumber(groups[places]) if together else None,
                digests=self.seen.digests[places],
                positions=self.rows[places].astype(np.int64),
                shape=self._shape(pool),
                duplicates=0,
                named=not all_integers(classes),
                declared_classes=declared and tuple(self.class_of.get(x) or tidy(x) for x in declared),
                group_names=names[places] if named else None,
                grouped_by=tuple(named),
            )

        catalog = replace(
            catalog_of(pool),
            duplicates=len(image) - len(np.unique(image)),
            near_copies=len(np.unique(image)) - len(np.unique(copy_set)),
            splits=self.splits,
            test=catalog_of(test) if len(test) else None,
            labelled_by=self.listing.labelled_by,
            skipped=len(self.listing.skipped),
            first_skipped=tuple(self.listing.skipped[:20]),
        )
        bits = self._bits()
        return replace(catalog, warnings=tuple(self.warnings)).at(catalog.shape, bits)

    def _choose_splits(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the listing's rows: those that are used, and those of the test set."""
        splits = np.array(self.listing.splits or [""] * len(self.listing.labels), object)
        everything, chosen = np.ones(len(splits), bool), self.source.split
        if chosen and chosen != "all" and chosen not in self.splits:
            raise InputError(f"split: it has no {chosen} split; it has {', '.join(self.splits) or 'none'}")
        if chosen or "train" not in self.splits:
            return everything if chosen in (None, "all") else splits == chosen, ~everything
        return everything, splits == ("test" if "test" in self.splits else "validation")

    def _distinct(self, among: np.ndarray) -> np.ndarray:
        """The first place of each image, in the order of the digests."""
        places = np.flatnonzero(among)
        _, first, image = np.unique(self.seen.image[places], return_index=True, return_inverse=True)
        names = self.class_names[places]
        conflicts = np.unique(image[names != names[first][image]])
        described = [
            " and ".join(
                f"{self._name(place)} ({self.class_names[place]})" for place in places[image == each][:4]
            )
            for each in conflicts[:5]
        ]
        # Nobody can correct a published dataset.
        if described and not (self.usual_shape or self.splits):
            raise InputError(
                f"the same image has different labels, in {counted(len(conflicts), 'case')}; "
                "correct or remove them:" + some(described)
            )
        if described:
            self.warnings.append(
                f"{counted(len(conflicts), 'image')} left out for having two labels: {described[0]}"
            )
        return places[np.delete(first, conflicts)]

    def _copy_sets(self) -> np.ndarray:
        """If most classes are each one set of near-copies, then the images of a class merely look alike."""
        image, sets = self.seen.image, self.seen.copy_set
        first = np.unique(image, return_index=True)[1]
        labels = number_classes(self.class_names[first].tolist())[1]
        _, share, sizes = np.unique([sets[first], labels], axis=1, return_inverse=True, return_counts=True)
        whole_class = (sizes[share] > 3) & (2 * sizes[share] > np.bincount(labels)[labels])
        if whole_class.mean() <= 0.5:
            undecided = self.seen.undecided[first]
        else:
            undecided, sets = whole_class, image
        if undecided.mean() > 0.02:
            self._warn(
                first[undecided],
                "copies cannot be told from look-alikes for {}; "
                "if they share a source, such as a video, give them a group",
            )
        return sets

    def _named_groups(self) -> dict[str, list[str]]:
        named = {
            column: [names[row] for row in self.rows.tolist()]
            for column, names in self.listing.groups.items()
        }
        setting = self.source.group_column
        if setting is None:
            named["DICOM PatientID"] = self.seen.patients
        elif setting.lower() == "none":
            return {}
        return {column: names for column, names in named.items() if any(names)}

    def _warn_of_copies(self, pool: np.ndarray, copy_set: np.ndarray) -> None:
        _, first, number = np.unique(copy_set[pool], return_index=True, return_inverse=True)
        original = pool[first][number]
        differs = self.class_names[pool] != self.class_names[original]
        for which, text in (
            (pool != original, "near-copies stay on the side of their originals"),
            (differs, "near-copies have another label than their originals"),
        ):
            if which.any():
                pairs = [
                    f"{self._name(a)} ~ {self._name(b)}"
                    for a, b in zip(pool[which][:2], original[which], strict=False)
                ]
                self.warnings.append(f"{text} ({which.sum():,}), such as {' and '.join(pairs)}")

    def _warn_of_groups(
        self, pool: np.ndarray, test: np.ndarray, groups: np.ndarray, names: np.ndarray, columns: str
    ) -> None:
        self._warn(
            pool[names[pool] == ""], f"{columns} is missing for {{}}, each of which counts as its own group"
        )
        shared = test[np.isin(groups[test], groups[pool])]
        self._warn(shared, "the test set has {} from groups that are trained on, which flatters its accuracy")
        pairs = set(zip(self.class_names[pool].tolist(), groups[pool].tolist(), strict=True))
        if alone := sorted(name for name, count in Counter(name for name, _ in pairs).items() if count == 1):
            self.warnings.append(
                f"a class within one group of {columns} cannot be both learnt and tested: {a_few(alone)}"
            )
        if 2 * (largest := np.bincount(groups[pool]).max()) > len(pool) > 1:
            self.warnings.append(
                f"one group holds {largest:,} of the {len(pool):,} images; "
                f"if {columns} does not name people, set group_column to another column, or to none"
            )

    def _shape(self, pool: np.ndarray) -> Shape:
        shapes = self.seen.shapes[pool]
        if self.listing.shape:
            return self.listing.shape
        if (shapes == shapes[0]).all() and shapes.max() <= LARGEST_DEFAULT_SIDE:
            return int(shapes[0, 0]), int(shapes[0, 1])
        side = min(round(np.median(shapes.prod(axis=1)) ** 0.5), LARGEST_DEFAULT_SIDE)
        return self.usual_shape or (side, side)

    def _bits(self) -> int:
        brightest, bits = self.seen.brightest, self.source.bits or self.seen.bits
        if brightest.max() >= 2**bits:
            raise InputError(
                f"bits: {self._name(brightest.argmax())} reaches {brightest.max()}; use {self.seen.bits}"
            )
        dark = np.flatnonzero((brightest > 255) & (brightest < 2**bits // 16))
        if len(dark) > len(brightest) // 10:
            self._warn(dark, f"the data is read as {bits}-bit, which leaves {{}} nearly black")
        return bits

    def _name(self, place: int | np.integer) -> str:
        return self.listing.pixels.name(int(self.rows[place]))

    def _warn(self, places: np.ndarray, text: str) -> None:
        """The `{}` in the text stands for the number of images."""
        if len(places):
            examples = ", ".join(self._name(place) for place in places[:2])
            self.warnings.append(
                f"{text.replace('{}', counted(len(places), 'image'), 1)} (such as {examples})"
            )
