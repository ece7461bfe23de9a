"""Every public definition has a docstring, and the examples in them run."""

import doctest
import importlib
import inspect
import pkgutil

import pytest

from ehr_jax import registry
from tests.test_imports import PACKAGES

MODULES = [
    importlib.import_module(name)
    for package in PACKAGES
    for name in (
        package,
        *(
            own.name
            for own in pkgutil.walk_packages(
                importlib.import_module(package).__path__, f"{package}."
            )
        ),
    )
]
EXAMPLES = [test for own in MODULES for test in doctest.DocTestFinder().find(own) if test.examples]
FLAX_ADDS = {"name", "parent", "scope", "setup"}


def undocumented(module):
    if not module.__doc__:
        yield module.__name__
    for name, own in vars(module).copy().items():
        defined_here = getattr(own, "__module__", None) == module.__name__ and callable(own)
        if name.startswith("_") or not defined_here or not hasattr(own, "__qualname__"):
            continue
        if not own.__doc__ or own.__doc__.startswith(f"{name}("):  # A dataclass makes one up.
            yield f"{module.__name__}.{name}"
        # A field whose default is a function is described in its class's docstring.
        fields = getattr(own, "__dataclass_fields__", {}).keys()
        for member in vars(own).keys() - FLAX_ADDS - fields if inspect.isclass(own) else ():
            found = inspect.getattr_static(own, member)
            is_method = inspect.isroutine(found) or isinstance(found, property)
            if is_method and not member.startswith("_") and not inherits_a_docstring(own, member):
                yield f"{module.__name__}.{name}.{member}"


def inherits_a_docstring(cls, member):
    return any(getattr(base, member).__doc__ for base in cls.__mro__ if member in vars(base))


def test_every_public_definition_has_a_docstring():
    assert len(MODULES) > 200
    assert [*undocumented(module) for module in MODULES] == []


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    assert doctest.DocTestRunner().run(example).failed == 0
