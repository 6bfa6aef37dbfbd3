"""Rules for the source tree. `.importlinter` has the layers, which `make lint` checks."""

import ast
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("daemon/motord", "drivers/motord_drivers", "models/motord_models")
SOURCES = sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
MAX_MODULES_PER_DIRECTORY = 16
CORE = (
    "conditioning",
    "features",
    "baseline",
    "detectors",
    "decision",
    "fusion",
    "feedback",
    "diagnoser.py",
    "thresholds.py",
)
MAX_BRANCHES_PER_FUNCTION = 15


def test_no_directory_exceeds_module_limit():
    counts = Counter(str(path.parent.relative_to(ROOT)) for path in SOURCES)
    assert set(PACKAGES) <= counts.keys()
    assert {
        directory: count for directory, count in counts.items() if count > MAX_MODULES_PER_DIRECTORY
    } == {}


@pytest.mark.parametrize("package", [Path(package).name for package in PACKAGES])
def test_import_graph_has_no_cycle(package):
    """Imports inside functions, and those only for type checking, count too."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


@pytest.mark.slow
def test_no_class_name_is_defined_twice():
    paths_by_class = defaultdict(list)
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                paths_by_class[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in paths_by_class.items() if len(paths) > 1} == {}


def count_branches(function):
    count = 0
    for node in ast.walk(function):
        match node:
            case (
                ast.If()
                | ast.IfExp()
                | ast.For()
                | ast.While()
                | ast.ExceptHandler()
                | ast.match_case()
            ):
                count += 1
            case ast.BoolOp(values=operands):
                count += len(operands) - 1
            case ast.comprehension(ifs=conditions):
                count += 1 + len(conditions)
    return count


def test_branch_count_includes_operators_and_comprehensions():
    source = "if a and b or c: d = [e if f else g for e in h if i]"
    assert count_branches(ast.parse(source)) == 6


@pytest.mark.parametrize("name", CORE)
def test_no_core_function_exceeds_branch_limit(name):
    counts = [
        (f"{path.relative_to(ROOT)}:{node.name}", count_branches(node))
        for path in SOURCES
        if path.is_relative_to(ROOT / "models/motord_models" / name)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef)
    ]
    assert counts
    assert [item for item in counts if item[1] > MAX_BRANCHES_PER_FUNCTION] == []
