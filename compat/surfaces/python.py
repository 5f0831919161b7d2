"""The Python surface: the names that the public modules export, with their signatures and attributes."""

import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import textwrap
import types
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

PRIVATE = "(private)"
"""Stands for a class that users cannot import, and that may therefore be renamed."""

# Python and its decorators add these, or they are listed in another way, or what they give is meant for people.
UNLISTED_DUNDERS = {"__init__", "__post_init__", "__repr__", "__str__", "__setattr__", "__delattr__", "__replace__"}


def exports(module: types.ModuleType) -> Iterator[tuple[str, object]]:
    """Each name in the `__all__` of this module and of the public modules below it."""
    for name in module.__all__:
        yield f"{module.__name__}.{name}", getattr(module, name)
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            yield from exports(importlib.import_module(f"{module.__name__}.{child.name}"))


def assigned_attributes(cls: type) -> Iterator[str]:
    """The attributes that a class's methods set on `self`, which the class itself does not show."""
    for member in vars(cls).values():
        # The methods that `dataclass` generates have no source.
        if inspect.isfunction(member) and member.__code__.co_filename == inspect.getfile(cls):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(member)))):
                match node:
                    case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                        yield node.attr


def is_protocol(cls: type) -> bool:
    return typing.Protocol in cls.__bases__


class Lister:
    def __init__(self, package: types.ModuleType) -> None:
        self.package = package.__name__
        self.exports = dict(exports(package))
        self.classes = {value.__name__: value for value in self.exports.values() if isinstance(value, type)}

    def facts(self) -> Iterator[str]:
        for path, value in self.exports.items():
            if isinstance(value, type):
                yield from self.class_facts(path, value)
            elif inspect.isfunction(value):
                yield from self.function_facts(path, value, is_bound=False)
            else:
                yield f"{path}: value"

    def is_ours(self, cls: type) -> bool:
        return cls.__module__.split(".")[0] == self.package

    def hints(self, owner: object) -> dict[str, Any]:
        # An annotation in quotes may name a public class that its module imports only for type checkers.
        return typing.get_type_hints(owner, localns=self.classes)

    def alternatives(self, hint: Any) -> list[str]:
        """The members of a union, and the values of a literal, as text that names no private module or alias."""
        origin = typing.get_origin(hint)
        arguments = typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return sorted({text for argument in arguments for text in self.alternatives(argument)})
        if origin is typing.Literal:
            return sorted(map(repr, arguments))
        if origin is not None and arguments:
            return [f"{self.text(origin)}[{', '.join(map(self.text, arguments))}]"]
        if isinstance(hint, list):
            return [f"[{', '.join(map(self.text, hint))}]"]
        if isinstance(hint, typing.TypeVar):
            return ["T"]
        if isinstance(hint, type) and self.is_ours(hint) and hint not in self.classes.values():
            if is_protocol(hint):
                return [f"anything with {', '.join(sorted(self.protocol_methods(hint)))}"]
            return [PRIVATE]
        return [{None: "None", types.NoneType: "None", ...: "..."}.get(hint) or hint.__name__]

    def text(self, hint: Any) -> str:
        return " | ".join(self.alternatives(hint))

    def members(self, cls: type) -> dict[str, object]:
        """What a class defines, or inherits from another of ours, since a member may move to a private base."""
        members: dict[str, object] = {}
        for base in filter(self.is_ours, reversed(cls.__mro__)):
            for name, member in vars(base).items():
                is_special = name.endswith("__") and inspect.isfunction(member) and member.__name__ == name
                if not name.startswith("_") or (is_special and name not in UNLISTED_DUNDERS):
                    members[name] = member
        return members

    def protocol_methods(self, cls: type) -> list[str]:
        return [name for name, member in self.members(cls).items() if inspect.isfunction(member)]

    def class_facts(self, path: str, cls: type) -> Iterator[str]:
        yield f"{path}: class"
        for base in cls.__mro__[1:-1]:
            if base in self.classes.values() or not self.is_ours(base):
                yield f"{path}: subclass of {base.__name__}"
        if dataclasses.is_dataclass(cls):
            yield f"{path}: dataclass"
        if is_protocol(cls):
            for name in self.protocol_methods(cls):
                yield f"{path}: requires an implementation of {name}"
        else:
            yield from self.constructor_facts(path, cls)

        attributes = self.hints(cls)
        for name, member in self.members(cls).items():
            if isinstance(member, property):
                attributes[name] = self.hints(member.fget).get("return", Any)
            elif isinstance(member, functools.cached_property):
                attributes[name] = self.hints(member.func).get("return", Any)
            elif isinstance(member, classmethod | staticmethod):
                yield f"{path}.{name}: callable on the class"
                is_bound = isinstance(member, classmethod)
                yield from self.function_facts(f"{path}.{name}", member.__func__, is_bound=is_bound)
            elif inspect.isfunction(member):
                yield from self.function_facts(f"{path}.{name}", member, is_bound=True)
            else:
                yield f"{path}.{name}: attribute"

        assigned = [name for base in filter(self.is_ours, cls.__mro__) for name in assigned_attributes(base)]
        for name in [*attributes, *assigned]:
            if not name.startswith("_"):
                yield f"{path}.{name}: attribute"
                if name in attributes:
                    yield f"{path}.{name}: has the type {self.text(attributes[name])}"

    def constructor_facts(self, path: str, cls: type) -> Iterator[str]:
        constructor = inspect.getattr_static(cls, "__init__")
        if inspect.isfunction(constructor):
            found = list(self.parameter_facts(path, constructor, is_bound=True))
            # Only the package itself can call a constructor that takes a private class.
            if not any(fact.endswith(f"accepts {PRIVATE}") for fact in found):
                yield from found

    def function_facts(self, path: str, function: Callable[..., Any], *, is_bound: bool) -> Iterator[str]:
        yield f"{path}: {'async ' if inspect.iscoroutinefunction(function) else ''}function"
        yield f"{path}: returns {self.text(self.hints(function).get('return', Any))}"
        yield from self.parameter_facts(path, function, is_bound=is_bound)

    def parameter_facts(self, path: str, function: Callable[..., Any], *, is_bound: bool) -> Iterator[str]:
        hints = self.hints(function)
        parameters = list(inspect.signature(function).parameters.values())[1 if is_bound else 0 :]
        for position, parameter in enumerate(parameters, 1):
            hint = hints.get(parameter.name, Any)
            if parameter.kind is Parameter.VAR_KEYWORD and typing.get_origin(hint) is typing.Unpack:
                # To a caller, the keys of `**options: Unpack[Options]` are keyword parameters like any other.
                [options] = typing.get_args(hint)
                for name, option_hint in self.hints(options).items():
                    yield from self.accepted(f"{path}({name})", option_hint)
                    yield f"{path}({name}): keyword"
                for name in options.__required_keys__:
                    yield f"{path}: requires {name}"
            elif parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                stars = "*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"
                yield from self.accepted(f"{path}({stars})", hint)
            else:
                # No caller can depend on the name of a positional-only parameter.
                name = f"#{position}" if parameter.kind is Parameter.POSITIONAL_ONLY else parameter.name
                yield from self.accepted(f"{path}({name})", hint)
                if parameter.kind is not Parameter.KEYWORD_ONLY:
                    yield f"{path}({name}): position {position}"
                if parameter.kind is not Parameter.POSITIONAL_ONLY:
                    yield f"{path}({name}): keyword"
                if parameter.default is Parameter.empty:
                    yield f"{path}: requires {name}"
                elif type(parameter.default) is object:
                    # The `repr` of a sentinel is its address, which differs in every run.
                    yield f"{path}({name}): defaults to a sentinel"
                else:
                    yield f"{path}({name}): defaults to {parameter.default!r}"

    def accepted(self, subject: str, hint: Any) -> Iterator[str]:
        """One fact for each member of a union, so that a parameter can come to accept more."""
        for alternative in self.alternatives(hint):
            yield f"{subject}: accepts {alternative}"


def facts() -> Iterator[str]:
    return Lister(importlib.import_module("retide")).facts()
