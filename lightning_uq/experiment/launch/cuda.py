"""Finds which CUDA GPUs this build of torch can run on, and names the cure for the others.

`torch.cuda.device_count` asks only NVIDIA's management library. It also counts a GPU whose driver
is too old, and one for which the build has no kernels.
"""

import os
import re
import warnings
from dataclasses import dataclass
from functools import cache

import torch

# The oldest and newest compute capability that torch's builds for CUDA 12.6 serve.
_CUDA_12_6 = (5, 0), (9, 0)
_HOW = (
    "with `make torch TORCH_INDEX=URL` or `pip install --force-reinstall torch --index-url URL`. "
    "PyTorch's install page has the URL of each build."
)


@dataclass(frozen=True)
class UsableGpus:
    """The first `count` visible GPUs can run. `problem` says why the next cannot, if it exists."""

    count: int
    problem: str = ""


@cache
def usable_gpus() -> UsableGpus:
    """Start the driver, and run a kernel on each GPU whose architecture the build does not list.

    The others are tried by the process that uses them. A kernel needs a CUDA context, which would
    hold memory for as long as this process lives, and lock workers out of a GPU in exclusive mode.
    """
    if not torch.cuda.device_count():
        return UsableGpus(0)
    try:
        with warnings.catch_warnings():
            # torch warns at length about each GPU that it has no kernels for.
            warnings.simplefilter("ignore")
            torch.cuda.init()
    except Exception as error:
        return UsableGpus(0, _driver_problem(error))
    problems = ["" if _is_built_for(n) else try_gpu(n) for n in range(torch.cuda.device_count())]
    count = next((n for n, problem in enumerate(problems) if problem), len(problems))
    if count == len(problems):
        return UsableGpus(count)
    if all(problems[count:]):
        return UsableGpus(count, problems[count])
    names = visible_names(len(problems))
    others = ",".join(name for name, problem in zip(names, problems, strict=False) if not problem)
    return UsableGpus(count, f"{problems[count]} Or set CUDA_VISIBLE_DEVICES={others}.")


@cache
def try_gpu(index: int) -> str:
    """Run a kernel on a GPU. Return what is wrong and its cure, or nothing if it ran."""
    try:
        torch.ones(1, device=torch.device("cuda", index)).add_(1).item()
    except RuntimeError as error:
        gpu = f"GPU {index} ({torch.cuda.get_device_name(index)})"
        if "no kernel image" not in str(error):
            return (
                f"{gpu} cannot run: {_first_line(error)}. See with `nvidia-smi` what holds it, "
                "and choose another with CUDA_VISIBLE_DEVICES, or set trainer.accelerator=cpu."
            )
        major, minor = capability = torch.cuda.get_device_capability(index)
        build = "CUDA 12.6" if _CUDA_12_6[0] <= capability <= _CUDA_12_6[1] else "this GPU"
        return (
            f"{gpu} has compute capability {major}.{minor}, for which torch {torch.__version__} "
            f"has no kernels. Install a torch that is built for {build}, {_HOW}"
        )
    return ""


def why_none() -> str:
    """Explain why torch counts no GPU at all."""
    if torch.version.cuda or torch.version.hip:
        return "torch finds no CUDA GPU here. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    return (
        f"torch finds no CUDA GPU here: its build, {torch.__version__}, has no CUDA. On a machine "
        f"with an NVIDIA GPU, install one that has, {_HOW}"
    )


def visible_names(count: int) -> list[str]:
    """Return what CUDA_VISIBLE_DEVICES calls each GPU that this process sees."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return [name.strip() for name in names.split(",")]


def _is_built_for(index: int) -> bool:
    """Code for an architecture also runs on the later ones of the same major version."""
    built = [int(arch[3:]) for arch in torch.cuda.get_arch_list() if re.fullmatch(r"sm_\d+", arch)]
    major, minor = torch.cuda.get_device_capability(index)
    return any(each // 10 == major and each % 10 <= minor for each in built)


def _driver_problem(error: Exception) -> str:
    if not (found := re.search(r"too old \(found version (\d+)\)", str(error))):
        return f"CUDA cannot start: {_first_line(error)}. Check the driver with `nvidia-smi`."
    major, rest = divmod(int(found[1]), 1000)
    return (
        f"the NVIDIA driver serves CUDA up to {major}.{rest // 10}, and torch {torch.__version__} "
        f"is built for CUDA {torch.version.cuda}. Have the driver updated, or install a torch that "
        f"is built for CUDA {major}, {_HOW}"
    )


def _first_line(error: Exception) -> str:
    return re.split(r"\n|\.$", str(error))[0]
