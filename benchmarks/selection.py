"""Time and memory of `select` on SPINE's output, beside the time to only read its tables.

python -m benchmarks.selection [--interactions 1000000] [--layout 2]

SPINE's own writer makes 250 events, with all their fields, and their rows are then repeated. Each
event has four interactions of 2.5 particles, both reconstructed and true.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from numpy.lib.recfunctions import repack_fields

EVENTS, INTERACTIONS = 250, 4
PRODUCTS = ("reco_particles", "truth_particles", "reco_interactions", "truth_interactions")


def write_template(path: Path) -> None:
    from spine import data
    from spine.io.write import HDF5Writer

    rng, batch = np.random.default_rng(0), {name: [] for name in PRODUCTS}
    kinds = data.RecoParticle, data.TruthParticle, data.RecoInteraction, data.TruthInteraction
    for _ in range(EVENTS):
        found = [data.ObjectList([], kind()) for kind in kinds]
        for row, owner in enumerate(np.repeat(range(INTERACTIONS), [1, 2, 3, 4]).tolist()):
            pid, energy = int(rng.choice([0, 1, 2, 2, 3, 4, 4, 4])), rng.uniform(20, 800)
            scores = np.float32(rng.dirichlet(0.05 + 3 * np.eye(6)[pid]))
            shared = {"id": row, "interaction_id": owner, "is_primary": True}
            reco = {"pid_scores": scores, "pid": int(scores.argmax()), "calo_ke": energy}
            true = {"pid": pid, "energy_init": energy, "momentum": np.float32([0, 0, energy])}
            found[0].append(kinds[0](**shared, **reco, match_ids=np.int32([row])))
            found[1].append(kinds[1](**shared, **true))
        found[2] += [kinds[2](id=n, match_ids=np.int32([n])) for n in range(INTERACTIONS)]
        found[3] += [kinds[3](id=n) for n in range(INTERACTIONS)]
        for name, objects in zip(PRODUCTS, found, strict=True):
            batch[name].append(objects)
    writer = HDF5Writer(str(path), overwrite=True, format_version=2)
    writer(batch | {"index": list(range(EVENTS))})
    writer.finalize()
    writer.close()


def repeat(template: Path, path: Path, copies: int, layout: int) -> None:
    """Keep the chunks of SPINE's tables, and leave out the arrays of variable length."""
    events = EVENTS * copies
    with h5py.File(template) as source, h5py.File(path, "w") as file:
        file.create_group("info").attrs["format_version"] = layout
        regions = np.empty(events, [(name, h5py.regionref_dtype) for name in PRODUCTS])
        for name in PRODUCTS:
            small = source[f"products/{name}/fixed"]
            rows, place = repack_fields(small[:]), f"products/{name}/fixed" if layout > 1 else name
            table = file.create_dataset(place, len(rows) * copies, rows.dtype, chunks=small.chunks)
            for copy in range(copies):
                table[copy * len(rows) : (copy + 1) * len(rows)] = rows
            offsets = np.arange(events + 1) * (len(rows) // EVENTS)
            if layout > 1:
                place = f"products/{name}/event_offsets"
                stored = file.create_dataset(place, len(offsets), offsets.dtype, chunks=(1,))
                for first in range(0, len(offsets), EVENTS):
                    stored[first : first + EVENTS] = offsets[first : first + EVENTS]
            else:
                regions[name] = [table.regionref[n : n + offsets[1]] for n in offsets[:-1]]
        file["events"] = np.arange(events) if layout > 1 else regions


def reading_seconds(path: Path, layout: int) -> float:
    start = time.process_time()
    with h5py.File(path) as file:
        for name in PRODUCTS:
            table = file[f"products/{name}/fixed" if layout > 1 else name]
            for first in range(0, len(table), 2**15):
                table.fields("id")[first : first + 2**15]
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interactions", type=int, default=1_000_000)
    parser.add_argument("--layout", type=int, choices=[1, 2], default=2)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        folder, copies = Path(name), max(1, arguments.interactions // (EVENTS * INTERACTIONS))
        write_template(folder / "template.h5")
        repeat(folder / "template.h5", folder / "spine.h5", copies, arguments.layout)
        reading = reading_seconds(folder / "spine.h5", arguments.layout)
        words = ["select", folder / "spine.h5", "1muNp", "--output", folder / "selected"]
        command = [sys.executable, "-m", "lightning_uq", *words, "wandb.mode=disabled"]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit("select failed")
        seconds, size = usage.ru_utime + usage.ru_stime, (folder / "spine.h5").stat().st_size
        print(
            f"\n{copies * EVENTS * INTERACTIONS:,} interactions in {size / 1e9:.1f} GB of layout "
            f"{arguments.layout}: {seconds:.1f} s of CPU, which is {seconds / reading:.1f} times "
            f"that of reading one field of each table, and {usage.ru_maxrss / 1e6:.2f} GB at most"
        )


if __name__ == "__main__":
    main()
