"""Checks a network and multiplies its weights once for a rollout, and not at each step."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from ..utils.context_variables import set_variable

Result = TypeVar("Result")
Cache = ContextVar[dict[Any, Any] | None]

_weight_results: Cache = ContextVar("weight_results", default=None)
_structure_results: Cache = ContextVar("structure_results", default=None)


def assume_constant_structure() -> contextlib.AbstractContextManager[None]:
    """Inside, no module may change, apart from the values of its weights."""
    return set_variable(_structure_results, {})


@contextlib.contextmanager
def assume_constant_modules() -> Iterator[None]:
    """Inside, no module or weight may change, and no gradient may be needed."""
    with assume_constant_structure(), set_variable(_weight_results, {}):
        yield


def _cache_results(function: Callable[..., Result], cache: Cache) -> Callable[..., Result]:
    @functools.wraps(function)
    def get_result(*modules: Any) -> Result:
        if (results := cache.get()) is None:
            return function(*modules)
        if (key := (function, *modules)) not in results:
            results[key] = function(*modules)
        return results[key]

    return get_result


def cache_while_constant(function: Callable[..., Result]) -> Callable[..., Result]:
    """For a function that reads only the modules that are its arguments."""
    return _cache_results(function, _weight_results)


def cache_while_structure_is_constant(function: Callable[..., Result]) -> Callable[..., Result]:
    """As `cache_while_constant`, for a function that does not read the weights' values."""
    return _cache_results(function, _structure_results)
