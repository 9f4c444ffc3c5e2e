"""The queen's one API. Every face of ocomb calls these operations, and holds no logic of its own.

An operation is an annotated function whose first argument is the queen. Its D-Bus method, with
name, signature and documentation, is derived from it.
"""

import importlib
import pkgutil
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NewType, TypeVar, get_type_hints

import msgspec

from ocomb.errors import BadInput

# An open file of the caller's. It is closed when the operation returns: `os.dup` what must last.
Descriptor = NewType("Descriptor", int)
# An answer that is long, or still being written. On the bus it is a socket to read to its end.
Stream = AsyncGenerator[bytes, None]

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Member:
    interface: str
    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        hints = get_type_hints(self.function)
        return {name: kind for name, kind in hints.items() if name not in ("queen", "return")}

    @cached_property
    def returns(self) -> Any:
        return get_type_hints(self.function)["return"]

    def check(self, untrusted_arguments: list[Any]) -> list[Any]:
        try:
            pairs = zip(untrusted_arguments, self.parameters.values(), strict=True)
            return [msgspec.convert(value, kind) for value, kind in pairs]
        except (msgspec.ValidationError, ValueError) as error:
            raise BadInput(f"wrong argument: {error}") from None


OPERATIONS: dict[str, Member] = {}
PROPERTIES: dict[str, Member] = {}


def operation(interface: str) -> Callable[[Function], Function]:
    """Offer an async function as a method: `vault_set` becomes `VaultSet`."""
    return _register(OPERATIONS, interface)


def watched(interface: str) -> Callable[[Function], Function]:
    """Offer a cheap plain function as a property, read again after each event and operation."""
    return _register(PROPERTIES, interface)


def _register(members: dict[str, Member], interface: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        name = function.__name__.title().replace("_", "")
        if members.setdefault(name, Member(interface, function)).function is not function:
            raise ValueError(f"two members are called {name}")
        return function

    return register


def load() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def plain(value: Any) -> Any:
    """An operation's answer as dictionaries and lists."""
    return msgspec.to_builtins(value, builtin_types=(bytes,))
