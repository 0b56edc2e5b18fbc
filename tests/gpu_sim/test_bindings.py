"""Holds the double to the real bindings. Our code passes on the double, so its calls exist too."""

import inspect
import re

import tensorrt as double
import tensorrt_bindings as real

KINDS = {
    name: kind
    for name, kind in inspect.getmembers(double, inspect.isclass)
    if kind.__module__ == double.__name__
}


def accepts(documentation, name, parameters):
    """Whether some overload starts with these parameters, and has defaults for the rest."""
    for overload in re.findall(rf"{name}\((self.*)\) ->", documentation):
        declared = re.split(r", (?=\w+: )", overload)
        names = [parameter.partition(":")[0] for parameter in declared]
        if names[: len(parameters)] == parameters and all(
            " = " in parameter for parameter in declared[len(parameters) :]
        ):
            return True
    return False


def test_the_doubles_names_and_signatures_are_the_real_ones():
    compared = 0
    for kind, definition in KINDS.items():
        for name, member in vars(definition).items():
            # The double makes its own instances of the interfaces, as TensorRT does.
            made_by_us = (
                name == "__init__" and not kind.startswith("I") and inspect.isfunction(member)
            )
            if name.startswith("_") and not made_by_us:
                continue
            assert hasattr(getattr(real, kind), name), f"{kind}.{name}"
            if inspect.isfunction(member):
                parameters = list(inspect.signature(member).parameters)
                documentation = getattr(getattr(real, kind), name).__doc__
                assert accepts(documentation, name, parameters), f"{kind}.{name}{parameters}"
                compared += 1
    assert compared > 20


def test_a_wrong_signature_would_be_noticed():
    documentation = real.IBuilderConfig.set_timing_cache.__doc__
    assert not accepts(documentation, "set_timing_cache", ["self", "cache"])
    assert not hasattr(real.IExecutionContext, "execute_async_v2")
