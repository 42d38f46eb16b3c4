"""The voxels of a larcv2 cluster product, which ROOT writes in a way that uproot cannot read.

An entry is big-endian: a header, then for each cluster its count n, n ids and n values.
"""

import struct

import numpy as np

from lightning_uq.data.event import check_particle_count, check_voxel_count
from lightning_uq.errors import InputError

# The byte count with its flag, the version with the memberwise flag, a zero, and a checksum.
_HEADER = struct.Struct(">IHHI")
_COUNT = struct.Struct(">I")
_COUNT_FLAG, _MEMBERWISE_FLAG = 0x40000000, 0x4000
_VOXEL_CHECKSUM = 0x7A384FDA


def decode_clusters(entry: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return all voxel ids and all values, cluster after cluster, and each cluster's size."""
    if len(entry) < _HEADER.size:
        raise InputError(f"its clusters take {len(entry)} bytes, too few for their header")
    length, version, _, checksum = _HEADER.unpack_from(entry)
    if not version & _MEMBERWISE_FLAG or checksum != _VOXEL_CHECKSUM:
        raise InputError(
            f"its clusters are in an unknown layout (version {version:#x}, checksum "
            f"{checksum:#x}). Leave them out with data.products.clusters=off."
        )
    if length != _COUNT_FLAG | (len(entry) - _COUNT.size):
        raise InputError(f"its clusters take {len(entry):,} bytes, unlike what their header says")
    ids, values = [np.zeros(0, ">u8")], [np.zeros(0, ">f4")]
    place, total = _HEADER.size, 0
    while place < len(entry):
        left = len(entry) - place - _COUNT.size
        if left < 0 or 12 * (size := _COUNT.unpack_from(entry, place)[0]) > left:
            raise InputError(f"cluster {len(ids) - 1} runs past the end of the entry")
        total += size
        check_voxel_count(total)
        # The last cluster need not be a particle.
        check_particle_count(len(ids) - 1)
        place += _COUNT.size
        ids.append(np.frombuffer(entry, ">u8", size, place))
        values.append(np.frombuffer(entry, ">f4", size, place + 8 * size))
        place += 12 * size
    sizes = np.array([len(cluster) for cluster in ids[1:]], np.int64)
    return np.concatenate(ids, dtype=np.uint64), np.concatenate(values, dtype=np.float32), sizes
