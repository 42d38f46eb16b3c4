"""The study's settings at each size."""

from dataclasses import dataclass

# The kind of simulated event that each task reads.
KINDS = {"single": "single", "segmentation": "multi", "mpv": "multi"}


@dataclass(frozen=True)
class Size:
    """How large a study is.

    Attributes:
        events: The number of events of each kind.
        unknown_events: The number that are simulated of each unknown species.
        scanned_events: The number that are tested at each point of a scan.
        settings: The overrides for each task.
        seeds: Those of the methods that train networks of their own, and of the ablations.
        longer: For each image task, the overrides of its long training.
        shifts: The points of the scan on the ideal detector.
        nuisances: The points of the scan on the `icarus` detector. If empty, all are scanned.
        pseudo_experiments: The flags of that command.
    """

    events: dict[str, int]
    unknown_events: int
    scanned_events: int
    settings: dict[str, str]
    seeds: str
    longer: dict[str, str]
    shifts: str
    nuisances: str
    pseudo_experiments: str


_SHIFTS = "shift.lifetime_ms=[10,3] shift.threshold_mev=0.13"
# Short epochs make SWAG's extra one a quarter of the training, and bound Laplace's pass.
_IMAGES = (
    "seed=[0,1,2] ensemble.size=3 trainer.max_epochs=4 optim.patience=100 mc_dropout.passes=5 "
    "variational.passes=5 laplace.passes=10 swag.passes=5 swag.epochs=1"
)
_PULLS = " ".join(
    f"detector.pull.{name}=[-3,3]" for name in ("gain", "lifetime", "recombination", "diffusion")
)

SIZES = {
    "cpu": Size(
        events={"multi": 8_000, "single": 12_000},
        unknown_events=320,
        scanned_events=400,
        settings={
            "single": f"{_IMAGES} trainer.limit_train_batches=350 data.val_fraction=0.04 "
            "data.test_fraction=0.2 data.calibration_fraction=0.04",
            "segmentation": f"{_IMAGES} trainer.limit_train_batches=300 data.val_fraction=0.01 "
            "data.test_fraction=0.0625 data.calibration_fraction=0.01",
            "mpv": "seed=[0,1,2] ensemble.size=5 trainer.max_epochs=8 swag.epochs=1 "
            "data.val_fraction=0.05 data.test_batch_size=128",
        },
        seeds="0",
        longer={"single": "trainer.max_epochs=22", "segmentation": "trainer.max_epochs=30"},
        shifts=_SHIFTS,
        nuisances=f"{_PULLS} detector.uncorrected_lifetime_ms=[10,3]",
        pseudo_experiments="--experiments 500 --draws 8",
    ),
    # 80,000 events to train, 2,000 to validate, 18,000 to test, and 2,000 more for prediction sets.
    "paper": Size(
        events={"multi": 102_000, "single": 102_000},
        unknown_events=2000,
        scanned_events=2000,
        settings={
            task: "data.val_fraction=0.019608 data.calibration_fraction=0.019608 "
            f"data.test_fraction=0.176471 seed=[0,1,2,3,4] ensemble.size=5 {own}"
            for task, own in {
                "single": "data.batch_size=256 model.depth=5 model.blocks=2 trainer.max_epochs=40",
                "segmentation": "data.batch_size=64 model.blocks=2 "
                "model.filters=32 model.max_growth=null optim.lr=0.005 trainer.max_epochs=24",
                "mpv": "data.batch_size=128 trainer.max_epochs=40",
            }.items()
        },
        seeds="[0,1,2,3,4]",
        longer={"single": "trainer.max_epochs=120", "segmentation": "trainer.max_epochs=72"},
        shifts="",
        nuisances="",
        pseudo_experiments="--experiments 2000 --draws 50",
    ),
    # Only to check that every step works. Two steps of training select too little signal to fit.
    "check": Size(
        events={"multi": 24, "single": 40},
        unknown_events=4,
        scanned_events=4,
        settings=dict.fromkeys(
            KINDS,
            "seed=0 ensemble.size=2 trainer.max_steps=2 trainer.limit_train_batches=2 "
            "mc_dropout.passes=2 variational.passes=2 laplace.passes=2 swag.passes=2 "
            "swag.snapshots=2 swag.epochs=1 launch.parallel=0",
        ),
        seeds="0",
        longer=dict.fromkeys(("single", "segmentation"), "trainer.max_steps=3"),
        shifts="shift.energy_scale=0.9",
        nuisances="detector.pull.gain=1",
        pseudo_experiments="",
    ),
}
