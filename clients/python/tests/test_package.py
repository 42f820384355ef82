"""The package as a user gets it."""

import inspect
import os
import re
import subprocess
import venv

import pytest
from servers import ROOT

import sealstone
from sealstone import _wire as wire


def examples(page, server):
    """The Python blocks of a page, for a server on a port that is free."""
    text = (ROOT / page).read_text().replace("http://127.0.0.1:7700", server.url)
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def check(example, python, cwd):
    """Runs an example, which must print what its comments say."""
    environment = {name: it for name, it in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [python, "-c", example], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == re.findall(r"# prints (.*)", example) != []


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of a new environment outside the checkout, with the package installed."""
    home = tmp_path_factory.mktemp("venv")
    venv.create(home, with_pip=True)
    install = [home / "bin/pip", "install", "-q", "--no-compile", "./clients/python"]
    subprocess.run(install, cwd=ROOT, check=True)
    return home / "bin/python"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run_in_a_clean_environment(python, site, server, page):
    blocks = examples(page, server)
    assert blocks
    for example in blocks:
        check(example, python, site.path)


def test_the_installed_package_has_its_types_and_needs_no_protoc(python):
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    assert (packages / "sealstone/py.typed").exists()
    assert (packages / "sealstone/_wire.pyi").exists()
    assert not (packages / "grpc_tools").exists()


def test_the_generated_code_is_that_of_the_proto():
    from generate import descriptors

    assert descriptors() == wire._FILES, "stale: run `python clients/python/generate.py`"


@pytest.mark.parametrize("name", ["Client", "Transaction"])
def test_both_clients_have_the_same_calls(name):
    def calls(module):
        members = inspect.getmembers(getattr(module, name), inspect.isfunction)
        return {
            name: [
                (it.name, it.kind, it.default) for it in inspect.signature(f).parameters.values()
            ]
            for name, f in [*members, ("connect", module.connect)]
            if not name.startswith("_")
        }

    assert calls(sealstone) == calls(sealstone.aio)
