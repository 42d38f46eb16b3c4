"""Small larcv files of one event, in either container.

A sparse product is a list of (x, y, z, value), a cluster product is a list of those, and a
particle product is a dict of columns. A step is a column of (x, y, z, t).
"""

import struct

import awkward
import h5py
import numpy as np
import uproot

GRID = (7, 11, 13)
ORIGIN, PITCH = (-30.0, 5.0, 100.0), (0.3, 0.4, 0.5)
_EXTENTS = [("first", "u8"), ("N", "u4")]
_STEP = [(axis, "f8") for axis in "xyzt"]
_META = [("number_of_voxels", "u8", 3), ("origin", "f8", 3), ("image_sizes", "f8", 3)]


def particles(pdg, **columns):
    """Primary tracks, unless told."""
    tracks = list(range(1, len(pdg) + 1))
    ids = dict.fromkeys(("trackid", "parent_trackid", "ancestor_trackid"), tracks)
    return {"pdg": pdg, "shape": [1] * len(pdg), "parent_pdg": [0] * len(pdg)} | ids | columns


def cluster_bytes(clusters):
    """From lists of (id, value)."""
    body = struct.pack(">HHI", 0x400A, 0, 0x7A384FDA)
    for voxels in clusters:
        ids, values = [v[0] for v in voxels], [v[1] for v in voxels]
        body += struct.pack(f">I{len(ids)}Q{len(ids)}f", len(ids), *ids, *values)
    return struct.pack(">I", 0x40000000 | len(body)) + body


def write_larcv2(path, event=0, **products):
    nx, ny, _ = GRID

    def numbered(voxels):
        return [(x + nx * (y + ny * z), value) for x, y, z, value in voxels]

    def row(values, dtype):
        return awkward.unflatten(np.array(values, dtype), [len(values)])

    with uproot.recreate(path) as file:
        for name, content in products.items():
            leaves = {f"_meta._{a}num": np.uint64([n]) for a, n in zip("xyz", GRID, strict=True)}
            for axis, low, size in zip("xyz", ORIGIN, PITCH, strict=True):
                leaves[f"_meta._p1.{axis}"], leaves[f"_meta._{axis}len"] = np.array([[low], [size]])
            if name.startswith("particle_"):
                leaves = {}
                for key, values in content.items():
                    if not key.endswith("_step"):
                        leaves[f"_part_v._{key}"] = row(values, "i8")
                        continue
                    for axis, column in zip("xyzt", np.transpose(values), strict=True):
                        leaves[f"_part_v._{key}._{axis}"] = row(column, "f8")
            elif name.startswith("cluster3d_"):
                leaves["_voxel_vv._id"] = row(range(len(content)), "u8")
                leaves["_voxel_vv._voxel_v"] = row([*cluster_bytes(map(numbered, content))], "u1")
            else:
                leaves["_voxel_v._id"] = row([v[0] for v in numbered(content)], "u8")
                leaves["_voxel_v._value"] = row([v[3] for v in content], "f4")
            leaves["_run"], leaves["_subrun"], leaves["_event"] = np.uint64([[1], [0], [event]])
            types = {key: awkward.type(values).content for key, values in leaves.items()}
            file.mktree(f"{name}_tree", types).extend(leaves)
    return path


def write_larcv3(path, event=0, **products):
    _, ny, nz = GRID
    with h5py.File(path, "w") as file:
        file["Events/event_id"] = np.rec.fromrecords([(1, 0, event)], names="run,subrun,event")
        for name, content in products.items():
            group = file.create_group(f"Data/{name}_group")
            if name.startswith("particle_"):
                group["extents"] = np.array([(0, len(content["pdg"]))], _EXTENTS)
                columns = [
                    np.array(list(map(tuple, values)), _STEP) if key.endswith("_step") else values
                    for key, values in content.items()
                ]
                group["particles"] = np.rec.fromarrays(columns, names=[*content])
                continue
            group["extents"] = np.array([(0, 1)], _EXTENTS)
            group["image_meta"] = np.array([(GRID, ORIGIN, np.multiply(GRID, PITCH))], _META)
            if name.startswith("cluster3d_"):
                sizes = list(map(len, content))
                extents = [(sum(sizes[:place]), size) for place, size in enumerate(sizes)]
                group["projection_extents"] = np.array([(0, len(sizes))], _EXTENTS)
                group["cluster_extents"] = np.array(extents, _EXTENTS)
                content = [voxel for cluster in content for voxel in cluster]
            else:
                group["voxel_extents"] = np.array([(0, len(content))], _EXTENTS)
            voxels = [(z + nz * (y + ny * x), value) for x, y, z, value in content]
            group["voxels"] = np.array(voxels, [("id", "u8"), ("value", "f4")])
    return path
