"""No module imports itself by any route, be it within a function or only for its types."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest


def imports_by_module(package):
    files = {}
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        files[name.removesuffix(".__init__")] = path
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module] |= {name if name in files else node.module for name in names}
    return graph


def test_the_package_has_no_cycle():
    graph = imports_by_module(Path(__file__).parents[1] / "gsvm_gpu")
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("gsvm_gpu.errors") < order.index("gsvm_gpu.io.rasters")


def test_a_cycle_through_a_package_is_found(tmp_path):
    (tmp_path / "__init__.py").write_text(f"from {tmp_path.name} import part")
    (tmp_path / "part.py").write_text(f"def late():\n    from {tmp_path.name} import Name")
    with pytest.raises(CycleError):
        TopologicalSorter(imports_by_module(tmp_path)).prepare()
