"""Augmentations in a row."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfrl.augmentation import geometry, values
from tfrl.augmentation.base import Augmentation, as_floats
from tfrl.faults import check_counts
from tfrl.state import Stateful

TYPES: dict[str, type[Augmentation]] = {
    kind.TYPE: kind
    for kind in (
        geometry.RandomShift,
        geometry.Cutout,
        geometry.HorizontalFlip,
        geometry.VerticalFlip,
        geometry.RandomRotation,
        values.Intensity,
        values.ColorJitter,
        values.SingleAmplitudeScaling,
        values.MultipleAmplitudeScaling,
    )
}


class AugmentationPipeline(Stateful):
    """Applies each of `augmentations` in order. One given by its type name has its defaults."""

    n_mean = 1

    def __init__(self, augmentations: Sequence[Augmentation | str] | None = None) -> None:
        if isinstance(augmentations, str | Augmentation):
            raise ValueError(f"augmentations must be a list, such as ['random_shift']; got {augmentations!r}")
        self.augmentations: list[Augmentation] = []
        for augmentation in augmentations or ():
            self.append(augmentation)

    def append(self, augmentation: Augmentation | str) -> None:
        if isinstance(augmentation, str):
            if augmentation not in TYPES:
                nearest = difflib.get_close_matches(augmentation.lower(), TYPES, n=len(TYPES), cutoff=0)
                raise ValueError(f"no augmentation is called {augmentation!r}; nearest first: {', '.join(nearest)}")
            augmentation = TYPES[augmentation]()
        if not isinstance(augmentation, Augmentation):
            raise ValueError(f"expected an augmentation such as RandomShift(), or a type name; got {augmentation!r}")
        self.augmentations.append(augmentation)

    def get_augmentation_types(self) -> list[str]:
        return [augmentation.get_type() for augmentation in self.augmentations]

    def get_augmentation_params(self) -> list[dict[str, Any]]:
        return [augmentation.get_params() for augmentation in self.augmentations]

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return {}

    def transform(self, x: Any) -> Any:
        for augmentation in self.augmentations:
            x = augmentation.transform(x)
        return x

    def process(self, func: Callable[..., Any], inputs: Mapping[str, Any], targets: Sequence[str]) -> Any:
        """The mean of `n_mean` calls of `func(**inputs)`, each with fresh views of the inputs named in `targets`."""
        if isinstance(targets, str) or not set(targets) <= set(inputs):
            raise ValueError(f"targets must be a list of names from {sorted(inputs)}; got {targets!r}")
        results = [
            func(**{name: self.transform(value) if name in targets else value for name, value in inputs.items()})
            for _ in range(self.n_mean)
        ]
        return tf.nest.map_structure(
            lambda *each: tf.add_n([as_floats(tf.convert_to_tensor(x)) for x in each]) / len(each), *results
        )


class DrQPipeline(AugmentationPipeline):
    """A pipeline whose results are averaged over `n_mean` views (Kostrikov et al., 2020, whose K and M it sets)."""

    def __init__(self, augmentations: Sequence[Augmentation | str] | None = None, n_mean: int = 1) -> None:
        check_counts(1, n_mean=n_mean)
        super().__init__(augmentations)
        self.n_mean = n_mean

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return {"n_mean": self.n_mean}
