"""The Python blocks of each page run, in order. Each recipe runs by itself."""

import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def programs():
    for page in PAGES:
        text = page.read_text("utf-8")
        parts = {page.name: text}
        if page.name == "recipes.md":
            parts = {f"recipe {x.splitlines()[0]}": x for x in text.split("\n## ")}
        for name, part in parts.items():
            if blocks := re.findall(r"^```python\n(.*?)^```", part, re.M | re.S):
                yield name, "\n".join(blocks)


PROGRAMS = dict(programs())


@pytest.mark.parametrize("name", PROGRAMS)
def test_code_blocks_run(name, tmp_path, monkeypatch):
    if "torch.onnx" in PROGRAMS[name]:
        pytest.importorskip("onnxscript")
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(compile(PROGRAMS[name], name, "exec"), {"__name__": "page"})


def test_relative_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
