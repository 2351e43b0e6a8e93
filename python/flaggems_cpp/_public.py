"""What every public function has in common: it can be intercepted, and its errors name it."""

import functools
import inspect
import numbers
import re
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from ._checks import Keys, Number, is_flag, is_integer

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result", bound=type[tuple[Any, ...]])


# For each annotation, its words and what it accepts.
_TYPES: dict[object, tuple[str, Callable[[object], bool]]] = {
    Tensor: ("a Tensor", lambda value: isinstance(value, Tensor)),
    Keys: ("a Tensor or a tuple of them", lambda value: isinstance(value, Tensor | tuple)),
    torch.dtype | None: (
        "a torch.dtype or None",
        lambda value: value is None or isinstance(value, torch.dtype),
    ),
    str: ("a str", lambda value: isinstance(value, str)),
    float: ("a number", lambda value: isinstance(value, numbers.Real)),
    Number | None: (
        "a number or None",
        lambda value: value is None or isinstance(value, numbers.Number),
    ),
    bool: ("a bool", is_flag),
    int: ("an int", is_integer),
    int | None: ("an int or None", lambda value: value is None or is_integer(value)),
    Number | Tensor | tuple[Number | Tensor, ...]: (
        "a number, a Tensor or a tuple of them",
        lambda value: isinstance(value, numbers.Number | Tensor | tuple),
    ),
}


def _explain(
    function: Callable[..., Any], error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Exception | None:
    """A better error than the one that a call raised, if there is one."""
    name = function.__qualname__
    signature = inspect.signature(function)
    given = dict(zip(signature.parameters, args, strict=False)) | kwargs
    for parameter in signature.parameters.values():
        if parameter.name in given and parameter.annotation in _TYPES:
            words, accepts = _TYPES[parameter.annotation]
            value = given[parameter.name]
            start = f"{name}(): {parameter.name} must"
            if not accepts(value):
                return TypeError(f"{start} be {words}, but got {type(value).__name__}")
            if "int" in words and isinstance(value, int) and not -(2**63) <= value < 2**63:
                return ValueError(f"{start} fit in 64 bits, but got {value}")
    text, count = re.subn(r"flaggems_cpp(::|\.)_\w+(\.default)?", name, str(error).split("\n")[0])
    if count and type(error) in (RuntimeError, NotImplementedError):
        return type(error)(text.partition(" This could be because")[0])
    return None


def public(function: Function) -> Function:
    """Lets `__torch_function__`, and with it FX, see the call, and explains wrong arguments."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        given = (*args, *kwargs.values())
        for argument in given:
            if type(argument) is tuple:
                given += argument
        if has_torch_function(given):
            return handle_torch_function(wrapper, given, *args, **kwargs)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if better := _explain(function, error, args, kwargs):
                raise better from None
            raise

    # torch.compile keeps its cache on the code, so each function needs a copy of its own.
    code = call.__code__.replace(co_name=function.__name__)
    wrapper = types.FunctionType(code, call.__globals__, closure=call.__closure__)
    functools.update_wrapper(wrapper, function)
    if "." not in function.__qualname__:
        wrapper.__module__ = "flaggems_cpp"  # Traced programs name it by this.
    return cast(Function, wrapper)


def result_tuple(kind: Result) -> Result:
    """Lets a named tuple be made from one iterable, which is how tensor subclasses convert it."""
    from_fields = kind.__new__

    @functools.wraps(from_fields)
    def new(cls: Any, *fields: Any, **named: Any) -> Any:
        return from_fields(cls, *(fields[0] if len(fields) == 1 and not named else fields), **named)

    kind.__new__ = staticmethod(new)  # type: ignore[assignment]
    return kind
