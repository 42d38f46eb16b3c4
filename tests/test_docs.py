import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from lightning_uq import experiment
from lightning_uq.cli import main
from lightning_uq.cli.parser import COMMAND_GROUPS, build_parser
from lightning_uq.data import write_events
from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.config.loader import build_config, flat_settings
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.tasks import TASKS
from tests.extras import needs

ROOT = Path(__file__).parents[1]
TOP_PAGES = ["README.md", "CONTRIBUTING.md"]
PAGES = {name: (ROOT / name).read_text("utf-8") for name in TOP_PAGES}
PAGES |= {path.name: path.read_text("utf-8") for path in sorted(ROOT.glob("docs/*.md"))}
TRAINING = [
    "trainer.max_steps=2",
    "mc_dropout.passes=2",
    "launch.parallel=0",
    "launch.threads=1",
    "report.enabled=false",
]
SMALL = {
    "fit": TRAINING,
    "sweep": TRAINING,
    "duq": ["duq.passes=4", "duq.items=50"],
    "simulate": ["--events", "3"],
    "scan": ["--events", "3"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page, language):
    """As words. `make sweep` gives the command that it wraps, and other programs are left out."""
    for line in "".join(blocks(page, language)).replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["lightning-uq", *words]:
                yield words
            case ["make", "sweep", *variables]:
                given = dict(each.split("=", 1) for each in variables)
                data = [f"data.path={given['DATA']}"] if "DATA" in given else []
                yield ["sweep", given["TASK"], *data, *given.get("ARGS", "").split()]
            case ["python", script, *words] if script.startswith("examples/"):
                yield words


def test_every_setting_is_listed_with_its_default():
    listed = dict(
        re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", PAGES["configuration.md"], re.MULTILINE)
    )
    defaults = {}
    for task in reversed(TASKS.built_in):
        defaults |= flat_settings(build_config({"task": task}))
    assert listed == {
        key: str(value).lower().replace("none", "null") for key, value in defaults.items()
    }


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_pages_and_headings_that_exist(page):
    home = ROOT if page in TOP_PAGES else ROOT / "docs"
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (home / file).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(file).name or page], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_snippets_run_and_print(page, own_tasks, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "disabled")

    def small(function):
        return lambda file, overrides=(): function(file, [*overrides, *TRAINING])

    for name in ("load_config", "sweep"):
        monkeypatch.setattr(experiment, name, small(getattr(experiment, name)))
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    for snippet in blocks(page, "python"):
        # As in a notebook, a page's later snippets may use what its earlier ones defined.
        exec(snippet, vars(sys.modules["__main__"]))
        assert capsys.readouterr().out


def test_commands_for_a_cluster_or_a_server_have_real_flags_and_keys():
    found = [words for page in PAGES for words in commands(page, "bash")]
    assert len(found) > 5
    for words in found:
        _, unknown = build_parser().parse_known_args(words)
        assert not [word for word in unknown if word.startswith("-")]
        # `select` takes any name under `variation`.
        settings = [word for word in words if "=" in word and not word.startswith("variation.")]
        build_config(parse_overrides(settings))


def test_every_command_is_listed_under_its_purpose():
    listed = {}
    for purpose, name in re.findall(
        r"^\|([^|]*)\| \[`(.+?)`\]", PAGES["commands.md"], re.MULTILINE
    ):
        if purpose.strip():
            group = listed[purpose.strip()] = []
        group.append(name)
    assert listed == {purpose: list(names) for purpose, names in COMMAND_GROUPS.items()}


# `make test-install` runs the first tutorial, through a shell.
@pytest.mark.slow
@needs("geant4_pybind")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if list(commands(page, "sh")) and page != "tutorial.md"]
)
def test_commands_run_at_a_small_size(page, examples, multi_events, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for folder in ("conf", "sweeps"):
        shutil.copytree(ROOT / folder, folder)
    write_events("events.h5", multi_events[:40])
    write_events("other.h5", multi_events[40:50])
    Path("predictions.csv").write_text(blocks("score.md", "text")[0])
    first = fit(load_config("mpv", [*TRAINING, "method=mc_dropout", "data.path=events.h5"]))
    for words in commands(page, "sh"):
        words = [re.sub(r"\bRUN\b", os.fspath(first.path), word) for word in words]
        words = [str(next(Path().glob(w))) if "*" in w and "=" not in w else w for w in words]
        more = SMALL.get(words[0], [])
        if words[0] in ("fit", "sweep") and not {"digits", "btagging"} & set(words):
            more = [*more, "data.path=events.h5"]
        if words[0] == "sweep" and not any(word.startswith("seed=") for word in words):
            more = [*more, "seed=0"]
        assert main([*words, *more]) == 0, (words, capsys.readouterr().err)
