"""Who may import whom, and that every imported package is declared."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

import proxy.repair
from proxy.apis import RULES
from proxy.rules import ORDER
from tests.support.running import ROOT

# A folder imports only from those before it. Single files at the top are for all.
LAYERS = [
    *("history", "rules", "replies", "apis", "repair", "config", "transcripts", "display", "learning", "store"),
    *("upstream", "telemetry", "pipeline", "server", "launch", "demo", "cli"),
]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imports(*folders):
    found = set()
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.add(node.module)
    return found


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_one_way(layer):
    used = {name.split(".")[1] for name in imports(f"proxy/{layer}") if name.startswith("proxy.")}
    assert used & set(LAYERS[LAYERS.index(layer) + 1 :]) == set()


def test_the_pipeline_knows_no_asgi_and_no_socket():
    used = imports("proxy/pipeline", "proxy/learning", "proxy/replies")
    assert {name for name in used if re.match(r"starlette|fastapi|uvicorn|socket|httpx|proxy\.upstream", name)} == set()


@pytest.mark.parametrize(("folder", "extra"), [("proxy", "redis"), ("tests", "dev")])
def test_every_imported_package_is_declared(folder, extra):
    def plain(requirement):
        return re.sub(r"[._]", "-", re.match(r"[\w.-]+", requirement)[0].lower())

    declared = set(map(plain, PROJECT["dependencies"] + PROJECT["optional-dependencies"][extra]))
    modules = {name.partition(".")[0] for name in imports(folder)}
    modules -= {*sys.stdlib_module_names, "compression", "backports", "proxy", "tests", "benchmarks"}
    providers = packages_distributions()
    assert {module for module in modules if not declared & set(map(plain, providers.get(module, ())))} == set()


def constants_in(*nodes):
    return {each.value for node in nodes for each in ast.walk(node) if isinstance(each, ast.Constant)}


def test_no_code_outside_its_folder_asks_which_api_it_has():
    asking = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "proxy").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare) and "apis" not in path.parts
        for each in (node.left, *node.comparators)
        if isinstance(each, ast.Constant | ast.Tuple) and constants_in(each) & {"chat", "responses"}
    ]
    assert asking == []


def test_learning_spells_no_rules_name():
    trees = [ast.parse(path.read_bytes()) for path in (ROOT / "proxy/learning").glob("*.py")]
    assert constants_in(*trees) & RULES.keys() == set()


def test_each_rule_has_its_place_in_the_one_order():
    assert list(RULES) == list(ORDER)


def test_each_public_name_can_be_imported():
    assert [name for module in (proxy, proxy.repair) for name in module.__all__ if not hasattr(module, name)] == []


@pytest.mark.real
def test_a_type_checker_refuses_a_rules_wrong_facts(tmp_path):
    facts = ['scope="model", lossy=True', 'scope="modle"', 'lossy="no"', "losy=True"]
    lines = ["from proxy.rules.rule import rule", *(f'rule("", "", [], stage="read", {each})' for each in facts)]
    (program := tmp_path / "facts.py").write_text("\n".join(lines))
    checked = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert re.findall(r"facts.py:(\d+): error", checked.stdout) == ["3", "4", "5"]
