"""Keeping costly results for no longer than the object that they were made for."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_KEPT = 2


def cached_for_owner(function: Function) -> Function:
    """Keep the latest results of ``function(owner, ...)`` until their owner is gone. They must not refer to it."""
    results: dict[tuple[Hashable, ...], Any] = {}

    @functools.wraps(function)
    def cached(owner: Hashable, *arguments: Hashable) -> Any:
        if (result := results.get((weakref.ref(owner), *arguments))) is None:
            for old in list(results)[: 1 - _MOST_KEPT]:
                results.pop(old, None)
            key: tuple[Hashable, ...] = (weakref.ref(owner, lambda _: results.pop(key, None)), *arguments)
            result = results[key] = function(owner, *arguments)
        return result

    return cast(Function, cached)


class PicklesWithoutCaches:
    """For a dataclass whose cached properties are large, and quick to make again."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
