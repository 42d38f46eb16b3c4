import re
from pathlib import Path

import pytest

from lightning_uq.experiment.config import build_config, flat_settings
from lightning_uq.tasks import TASKS

DOCS = Path(__file__).parents[1] / "docs"
SNIPPETS = {
    page.name: snippets
    for page in sorted(DOCS.glob("*.md"))
    if (snippets := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


def test_every_setting_is_listed_with_its_default():
    page = (DOCS / "configuration.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", page, re.MULTILINE))
    defaults = {}
    for task in reversed(TASKS):
        defaults |= flat_settings(build_config({"task": task}))
    assert listed == {
        key: str(value).lower().replace("none", "null") for key, value in defaults.items()
    }


@pytest.mark.parametrize("page", SNIPPETS)
def test_python_snippets_run_and_print(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for snippet in SNIPPETS[page]:
        exec(snippet, {})
        assert capsys.readouterr().out
