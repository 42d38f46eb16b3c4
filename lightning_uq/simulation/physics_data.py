"""Locates Geant4's physics tables, and downloads them on request."""

import asyncio
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from lightning_uq.errors import InputError
from lightning_uq.runtime.files import atomic

# Geant4's variable, then the conda-forge package and the folder that it installs.
_DATA_SETS = {
    "G4LEDATA": ("geant4-data-emlow=8.8.0", "EMLOW8.8"),
    "G4ENSDFSTATEDATA": ("geant4-data-ensdfstate=3.0", "ENSDFSTATE3.0"),
    "G4PARTICLEXSDATA": ("geant4-data-particlexs=4.2.0", "PARTICLEXS4.2"),
    "G4LEVELGAMMADATA": ("geant4-data-photonevaporation=6.1.2", "PhotonEvaporation6.1.2"),
}
_INSTALL = (
    "Run `make geant4`. Outside a checkout, install the project's geant4 extra, "
    "then run `lightning-uq fetch-geant4-data`."
)


def data_folder() -> Path:
    default = Path(sys.prefix) / "share" / "lightning_uq" / "geant4"
    return Path(os.environ.get("LIGHTNING_UQ_GEANT4_DATA") or default).absolute()


def missing_data_sets() -> list[tuple[str, str]]:
    return [entry for entry in _DATA_SETS.values() if not (data_folder() / entry[1]).is_dir()]


def check_installed() -> None:
    """Raise an InputError if anything is missing, before Geant4 aborts or starts a download."""
    _require("geant4_pybind")
    if missing := missing_data_sets():
        names = ", ".join(folder for _, folder in missing)
        raise InputError(f"Geant4's physics data ({names}) is not in {data_folder()}. {_INSTALL}")


def import_geant4() -> ModuleType:
    """Import Geant4 with its data named first: otherwise the import itself downloads data."""
    check_installed()
    os.environ["GEANT4_DATA_DIR"] = str(data_folder())
    for variable, (_, folder) in _DATA_SETS.items():
        os.environ[variable] = str(data_folder() / folder)
    try:
        return import_module("geant4_pybind")
    except ImportError as error:
        raise InputError(
            f"Geant4 does not load: {error}. It needs the system's OpenGL and X11 libraries "
            "(on Debian or Ubuntu: libgl1, libsm6 and libxext6)."
        ) from error


def fetch_data() -> Path:
    """Download the data sets that are missing from conda-forge, and return their folder."""
    for package, folder in missing_data_sets():
        _require("rattler")
        with atomic(data_folder() / folder) as draft:
            prefix = draft.with_name("prefix")
            asyncio.run(_install(package, prefix))
            (prefix / "share" / "Geant4" / "data" / folder).rename(draft)
    return data_folder()


async def _install(package: str, prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(["conda-forge"], [package], platforms=["noarch"])
        await rattler.install(records, prefix, cache_dir=prefix.with_name("downloads"))
    except Exception as error:  # rattler's errors share no base class
        raise InputError(f"{package} could not be fetched from conda-forge: {error}") from error


def _require(module: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"The geant4 extra is not installed. {_INSTALL}")
