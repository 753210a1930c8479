"""Rules of `docs/architecture.md` that a change could break unnoticed."""

import ast
import dataclasses
import graphlib
from pathlib import Path

import torch

from tests.support.models import each_memory, make_memory

ROOT = Path(__file__).parents[1]
SOURCES = {
    path: [*ast.walk(ast.parse(path.read_text("utf-8")))]
    for folder in ("tritonmem", "kernels", "examples")
    for path in (ROOT / folder).rglob("*.py")
}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = [node.module] if isinstance(node, ast.ImportFrom) else []
            yield from (".".join([*module, name.name]).split(".") for name in node.names)


def test_private_names_of_torch_stand_in_one_file():
    owners = torch, torch.Tensor, torch.nn.Module(), torch.UntypedStorage, torch.nn.modules.module
    private = {name for x in owners for name in dir(x) if name[0] == "_" and name[-1] != "_"}

    def uses(nodes):
        return any(
            parts[0] == "torch" and any(part[0] == "_" for part in parts)
            for parts in imported(nodes)
        ) or any(isinstance(node, ast.Attribute) and node.attr in private for node in nodes)

    assert [path.name for path, nodes in SOURCES.items() if uses(nodes)] == ["torch_internals.py"]


def test_imports_run_one_way():
    needs = {}
    for path, nodes in SOURCES.items():
        package, part = path.relative_to(ROOT).with_suffix("").parts[:2]
        found = {parts[1] for parts in imported(nodes) if parts[0] == "tritonmem" and parts[1:]}
        if package == "kernels":
            assert not found, path
        elif package == "tritonmem":
            needs.setdefault(part, set()).update(found - {part})
    order = [*graphlib.TopologicalSorter(needs).static_order()]
    assert order.index("scan") < order.index("memory") < order.index("execution")


@each_memory
def test_a_state_class_has_its_descriptions_tensors_in_order(kind):
    memory = make_memory(kind)
    assert [x.name for x in dataclasses.fields(memory.state_type)] == [*memory.description.state]
