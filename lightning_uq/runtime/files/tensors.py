"""Files of tensors, written atomically and read without unpickling any code."""

import io
from pathlib import Path
from typing import Any

import torch

from lightning_uq.errors import InputError
from lightning_uq.runtime.files import atomic


def save_tensors(content: Any, path: Path) -> None:
    # Through a buffer, since torch reports a full disk only as an "unexpected pos".
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def load_tensors(path: Path, *, lazily: bool = False) -> Any:
    """Read a file. With `lazily`, a tensor's values are read only when they are used."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except Exception as error:  # damaged bytes raise every kind
        raise InputError(f"{path} is missing, damaged, or holds more than tensors") from error
