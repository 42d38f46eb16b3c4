"""Which of a larcv file's products hold the image and its labels."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields

from lightning_uq.errors import InputError, nearest
from lightning_uq.runtime.settings import choice

_OFF = "off"
_SCHEMES = ("auto", "old", "new")
_SCHEME_HINTS = {"fivetypes": "old", "semantic": "new", "segment": None, "label": None}
_KINDS = {
    "energy": ("sparse3d_",),
    "semantic": ("sparse3d_",),
    "clusters": ("cluster3d_", "sparse3d_"),
    "particles": ("particle_",),
}
_GROUPS = "sparse3d_group"
# Its rows are the generator's particles, which do not match any clusters.
_GENERATED = "particle_mctruth"


@dataclass
class Products:
    """The larcv products to read, by name. None finds one, and `off` reads none."""

    energy: str | None = None
    semantic: str | None = None
    clusters: str | None = None
    particles: str | None = None
    semantic_scheme: str = choice("auto", *_SCHEMES)


def products_from(settings: Iterable[str]) -> Products:
    """Parse arguments such as `data.products.energy=NAME`, for commands that have no config."""
    keys, chosen = {f"data.products.{each.name}": each.name for each in fields(Products)}, {}
    for key, _, value in (setting.partition("=") for setting in settings):
        if key.lower() not in keys:
            raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, keys)}'?")
        chosen[keys[key.lower()]] = value
    return Products(**chosen)


def roles_of(names: Collection[str], wanted: Products) -> frozenset[str]:
    """Return the roles that these products could fill, given those that the user has named."""
    roles = set()
    for role in _KINDS:
        if (name := getattr(wanted, role)) is None or name.lower() == _OFF:
            fits = any(_usual_role(each) == role for each in names)
        else:
            fits = any(spelling in names for spelling in _spellings(role, name))
        if fits:
            roles.add(role)
    return frozenset(roles)


def _usual_role(name: str) -> str | None:
    if name.startswith("cluster3d_") or name == _GROUPS:
        return "clusters"
    if name.startswith("sparse3d_"):
        return "semantic" if any(hint in name for hint in _SCHEME_HINTS) else "energy"
    return "particles" if name.startswith("particle_") and name != _GENERATED else None


def choose_products(names: Collection[str], wanted: Products) -> dict[str, str]:
    """Return the product for each role that the file can fill, and the semantic scheme."""
    sparse = [name for name in names if name.startswith("sparse3d_")]
    clusters = [name for name in names if name.startswith("cluster3d_")]
    tables = [name for name in names if name.startswith("particle_")]
    if not sparse and not clusters:
        is_flat = any("2d_" in name for name in names)
        raise InputError(
            f"it holds {'2D images only' if is_flat else 'no voxels'} "
            f"({', '.join(sorted(names)) or 'no larcv product'}). "
            "A sparse3d or cluster3d product is needed. If another file has it, name that too. "
            "Files are joined if they list the same run, subrun and event numbers."
        )
    chosen = {
        role: _named(role, name, names)
        for role in _KINDS
        if (name := getattr(wanted, role)) is not None
    }

    def find(role: str, candidates: list[str], *favourites: str) -> str:
        """Choose the only candidate, or the only favourite, and return its name less the type."""
        if role not in chosen:
            candidates = [name for name in candidates if name not in chosen.values()]
            fitting = [name for name in candidates if name in favourites] or candidates
            if len(fitting) > 1:
                raise InputError(
                    f"{' and '.join(sorted(fitting))} could each be the {role} product. Choose "
                    f"one, as in data.products.{role}={min(fitting)}."
                )
            chosen[role] = fitting[0] if fitting else _OFF
        return chosen[role].partition("_")[2]

    labels = [name for name in sparse if _usual_role(name) == "semantic"]
    images = [name for name in sparse if _usual_role(name) == "energy"]
    image = find("energy", images, *(name.removesuffix("_semantics") for name in labels))
    find("semantic", labels, f"sparse3d_{image}_semantics")
    find("clusters", clusters or [name for name in sparse if name == _GROUPS], f"cluster3d_{image}")
    grouping = chosen["clusters"].partition("_")[2]
    paired = [name for name in tables if name != _GENERATED]
    find("particles", paired if paired or grouping else tables, f"particle_{grouping or image}")

    chosen = {role: name for role, name in chosen.items() if name != _OFF}
    if "energy" not in chosen and not chosen.get("clusters", "").startswith("cluster3d_"):
        raise InputError(
            f"none of {', '.join(sorted(names))} is taken for the voxel energies. "
            "Name one with data.products.energy."
        )
    if "semantic" in chosen:
        chosen["semantic_scheme"] = _scheme(chosen["semantic"], wanted.semantic_scheme)
    return chosen


def _named(role: str, name: str, names: Collection[str]) -> str:
    if name.lower() == _OFF:
        return _OFF
    possible = [each for each in names if each.startswith(_KINDS[role])]
    for spelling in _spellings(role, name):
        if spelling in possible:
            return spelling
    hint = f"Did you mean {nearest(name, possible)}?" if possible else "It has none of that kind."
    raise InputError(f"data.products.{role} is '{name}', which this file lacks. {hint}")


def _spellings(role: str, name: str) -> tuple[str, ...]:
    bare = name.removesuffix("_tree")
    return (bare, *(kind + bare for kind in _KINDS[role]), bare.removesuffix("_group"))


def _scheme(product: str, wanted: str) -> str:
    if (wanted := wanted.lower()) not in _SCHEMES:
        raise InputError(f"data.products.semantic_scheme must be old or new, not '{wanted}'")
    hinted = (scheme for hint, scheme in _SCHEME_HINTS.items() if hint in product)
    if scheme := next(hinted, None) if wanted == "auto" else wanted:
        return scheme
    raise InputError(
        f"the name {product} does not say what its codes mean. Set data.products.semantic_scheme "
        "to old (HIP, MIP, shower, delta, Michel) or new (shower, track, Michel, delta, "
        "low energy)."
    )
