"""The 48 rotations and reflections of a cube, applied to finished features."""

import numpy as np

from lightning_uq.data.inputs.graphs.layout import Kind, Layout
from lightning_uq.data.inputs.symmetry import CUBE_SYMMETRIES


class CubeSymmetries:
    """Applies a symmetry by reordering columns and flipping signs, with no feature recomputed."""

    COUNT = len(CUBE_SYMMETRIES)

    def __init__(self, layout: Layout) -> None:
        vectors = np.reshape(layout.columns(Kind.POSITION, Kind.VECTOR), (-1, 3))
        matrices = np.reshape(layout.columns(Kind.MATRIX), (-1, 3, 3))
        self._columns = np.tile(np.arange(layout.width), (self.COUNT, 1))
        self._signs = np.ones((self.COUNT, layout.width), np.float32)
        for turn, (axes, signs) in enumerate(CUBE_SYMMETRIES):
            self._columns[turn, vectors] = vectors[:, axes]
            self._columns[turn, matrices] = matrices[:, axes][:, :, axes]
            self._signs[turn, vectors] = signs
            self._signs[turn, matrices] = np.outer(signs, signs)

    def apply(self, features: np.ndarray, turn: int) -> np.ndarray:
        return features.take(self._columns[turn], axis=1) * self._signs[turn]
