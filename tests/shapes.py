"""Checks the shapes and dtypes in the packages' signatures at each call, for as long as asked."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
import types
import typing

import jaxtyping
import numpy as np
import pytest

PACKAGES = ("ccsn_jax", "defectseg", "fortress_jax", "input_pipeline")
# Importing it registers the TFDS builders, and it has no arrays in its signatures.
_LEFT_OUT = "input_pipeline.builders"


def _array_types(annotation):
    """What `isinstance` can check: an array type, or a union of them and None."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options = typing.get_args(annotation) if is_union else (annotation,)
    arrays = [o for o in options if inspect.isclass(o) and issubclass(o, jaxtyping.AbstractArray)]
    if not arrays or not set(options) <= {*arrays, types.NoneType}:
        return ()
    # What takes a JAX array takes NumPy's as well, such as the weights that an export closes over.
    on_host = [a.dtype[np.ndarray, a.dim_str] for a in arrays if a.array_type is jaxtyping.Array]
    return (*options, *on_host)


@functools.cache
def _checking(function):
    wanted = {name: t for name, a in function.__annotations__.items() if (t := _array_types(a))}
    if not wanted:
        return function
    signature = inspect.signature(function)

    def check(name, value):
        if name in wanted and not isinstance(value, wanted[name]):
            found = getattr(value, "dtype", ""), getattr(value, "shape", ""), type(value)
            raise TypeError(f"{function.__qualname__}: {name} is {found}, not {wanted[name]}.")
        return value

    @functools.wraps(function)
    def checked(*args, **kwargs):
        with jaxtyping.jaxtyped("context"):  # An axis has one size throughout a call.
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                is_many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                for each in value if is_many else [value]:
                    check(name, each)
            return check("return", function(*args, **kwargs))

    return checked


@contextlib.contextmanager
def checked_shapes():
    """jaxtyping's import hook would check the whole suite or nothing, at a cost to every test."""

    def is_ours(value):
        return getattr(value, "__module__", "").partition(".")[0] in PACKAGES

    found = (pkgutil.walk_packages(__import__(p).__path__, f"{p}.") for p in PACKAGES)
    modules = [importlib.import_module(m.name) for ms in found for m in ms if m.name != _LEFT_OUT]
    classes = {v for m in modules for v in vars(m).values() if inspect.isclass(v) and is_ours(v)}
    with pytest.MonkeyPatch.context() as patch:
        for owner in (*modules, *classes):
            for name, value in list(vars(owner).items()):
                if inspect.isfunction(value) and is_ours(value) and _checking(value) is not value:
                    patch.setattr(owner, name, _checking(value))
        yield
