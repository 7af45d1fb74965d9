"""Images with their label images, as a keyed dataset."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.pipeline.io.patterns.files import Files, files
from shoal.pipeline.io.patterns.syntax import Spec
from shoal.pipeline.io.urls import StorageOptions, open_url
from shoal.pipeline.loaders.dataset import Dataset

Size = tuple[int, int] | int | None


def image_pairs(
    images: Spec,
    labels: Spec,
    load: Callable[..., Any] | None = None,
    *,
    resize: Size = None,
    crop: Size = None,
    flip: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Return a dataset whose keys are the images' paths, and whose items have "image" and "label".

    Parameters
    ----------
    images, labels
        Patterns or lists of paths. They are paired by position, but patterns whose files differ in
        the same parts of their names are paired by those.
    load
        `load(image_path, label_path, rng)` returns the two arrays. By default Pillow reads them:
        the image as RGB unless it is grey, and the label's values or palette indices as they are.
    resize, crop : (height, width)
        Resize both, the label by nearest neighbour, and then cut one random window from both.
    flip
        Mirror both, half of the time.
    storage_options
        For the file system.
    """
    left, right = (files(spec, storage_options=storage_options) for spec in (images, labels))
    if len(left) != len(right):
        raise InputError(f"There are {len(left):,} images but {len(right):,} labels.")
    if load is None:
        load = _Load(_size("resize", resize), _size("crop", crop), flip, left.storage_options)
    elif not callable(load) or resize or crop or flip:
        raise InputError("load must be a function, which does its own resize, crop and flip.")
    return Dataset(left, _Pair(_paired(left, right), load))


def _paired(images: Files, labels: Files) -> dict[str, str]:
    """Pair by position, unless sorting has parted namesakes, as it does 1.jpg and 1_mask.png."""
    ours, theirs = _cores(images), dict(zip(_cores(labels), labels, strict=True))
    is_listed = all(len(side.sources) == len(side) for side in (images, labels))
    if is_listed or len(theirs) < len(labels) or theirs.keys() != set(ours):
        return dict(zip(images, labels, strict=True))
    return {image: theirs[core] for image, core in zip(images, ours, strict=True)}


def _cores(paths: Sequence[str]) -> list[str]:
    """Return what is left of each path without the beginning and the end that all share."""
    for _ in range(2):  # Once from each end.
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*paths, strict=False))
        start = len(list(shared))
        paths = [path[start:][::-1] for path in paths]
    return list(paths)


def _size(name: str, size: Size) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = size if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2:
        raise InputError(f"{name} must be (height, width), not {size!r}.")
    return whole_number(name, sides[0], 1), whole_number(name, sides[1], 1)


@dataclass(frozen=True)
class _Pair:
    labels: dict[str, str]
    load: Callable[..., Any]

    def __call__(self, image: str, rng: np.random.Generator) -> dict[str, Any] | None:
        pair = self.load(image, self.labels[image], rng)
        return None if pair is None else dict(zip(("image", "label"), pair, strict=True))


@dataclass(frozen=True)
class _Load:
    resize: tuple[int, int] | None
    crop: tuple[int, int] | None
    flip: bool
    storage_options: StorageOptions

    def __call__(self, image_path: str, label_path: str, rng: np.random.Generator) -> Any:
        from PIL.Image import Resampling, Transpose, fromarray

        image, label = self._read(image_path), self._read(label_path)
        if image.size != label.size:
            raise InputError(
                f"{image_path} is {image.height} by {image.width}, but its label "
                f"{label_path} is {label.height} by {label.width}."
            )
        if image.mode in ("I;16B", "I;16L"):  # As RGB, all above 255 would be white.
            image = fromarray(np.array(image).astype(np.uint16))
        if image.mode not in ("RGB", "L", "I", "F", "I;16"):
            image = image.convert("RGB")
        if self.resize:
            image = image.resize(self.resize[::-1], Resampling.BILINEAR)
            label = label.resize(self.resize[::-1], Resampling.NEAREST)
        if self.crop:
            height, width = self.crop
            if height > image.height or width > image.width:
                raise InputError(f"{image_path} is smaller than the crop of {height} by {width}.")
            top, left = rng.integers([image.height - height + 1, image.width - width + 1]).tolist()
            image, label = (x.crop((left, top, left + width, top + height)) for x in (image, label))
        if self.flip and rng.random() < 0.5:
            image, label = (x.transpose(Transpose.FLIP_LEFT_RIGHT) for x in (image, label))
        return np.array(image), np.array(label)

    def _read(self, path: str) -> Any:
        from PIL import Image

        with open_url(path, self.storage_options) as file:
            try:
                image = Image.open(file)
                if image.format == "EPS":
                    raise OSError("it is PostScript, which is a program, and is not run")
                image.load()
            # Pillow reports a damaged PNG as a SyntaxError.
            except (OSError, SyntaxError, Image.DecompressionBombError) as error:
                raise OSError(f"Cannot read {os.fspath(path)} as an image: {error}") from None
        return image
