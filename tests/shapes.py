"""An import hook that checks array annotations, such as `Float[Array, "visits width"]`, on calls.

It covers the functions and methods of the given packages, and leaves other annotations to mypy.
jaxtyping 0.3.11 has such a hook, but it fails on Python 3.15's importlib.
"""

import ast
import functools
import typing
from importlib.machinery import PathFinder, SourceFileLoader

from beartype import BeartypeConf, beartype
from jaxtyping import AbstractArray, jaxtyped

_BEARTYPE = beartype(conf=BeartypeConf(is_pep484_tower=True, is_random=False))


def _has_arrays(hint):
    if isinstance(hint, typing.TypeAliasType):
        return _has_arrays(hint.__value__)
    is_array = isinstance(hint, type) and issubclass(hint, AbstractArray)
    return is_array or any(map(_has_arrays, typing.get_args(hint)))


def _check_arrays(function):
    hints = function.__annotations__
    function.__annotations__ = {name: hint for name, hint in hints.items() if _has_arrays(hint)}
    return _BEARTYPE(function)


def checked(function):
    """Builds the check at the first call, so that imports stay quick and lazy ones stay lazy."""

    @functools.cache
    def build():
        if any(map(_has_arrays, function.__annotations__.values())):
            return jaxtyped(function, typechecker=_check_arrays)
        return function

    @functools.wraps(function)
    def call(*arguments, **options):
        return build()(*arguments, **options)

    return call


def _decorate(scope):
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            _decorate(node)
        elif isinstance(node, ast.FunctionDef):
            # Innermost, so that `custom_vjp`, `property` and Flax still get a plain function.
            node.decorator_list.append(ast.copy_location(ast.Name("__checked__"), node))


class _Loader(SourceFileLoader):
    def exec_module(self, module):
        tree = ast.parse(self.get_source(self.name), self.path)
        _decorate(tree)
        module.__checked__ = checked
        exec(compile(tree, self.path, "exec"), vars(module))


class ShapeChecker:
    """A finder for `sys.meta_path`. Modules that were imported before it stay unchecked."""

    def __init__(self, *packages):
        self._prefixes = tuple(f"{package}." for package in packages)

    def find_spec(self, name, path, target=None):
        spec = f"{name}.".startswith(self._prefixes) and PathFinder.find_spec(name, path)
        if not spec:
            return None
        spec.loader = _Loader(name, spec.origin)
        return spec
