"""Skip without something optional, unless this is a run that must have it all."""

import os
import shutil
from importlib.util import find_spec

import pytest

ARE_REQUIRED = bool(os.environ.get("LIGHTNING_UQ_REQUIRE_EXTRAS"))


def needs(module):
    absent = find_spec(module) is None and not ARE_REQUIRED
    return pytest.mark.skipif(absent, reason=f"{module} is not installed")


def needs_program(name):
    absent = shutil.which(name) is None and not ARE_REQUIRED
    return pytest.mark.skipif(absent, reason=f"{name} is not installed")
