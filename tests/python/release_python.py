"""Describes a Python package's public names as facts, one to a line. See release.py."""

import inspect
import json

import numpy as np

import tensorwell as tw

_PLAIN = (bool, int, float, str, tuple, type(None))
# Other special names are how Python keeps a class, not what a user calls.
_PROTOCOLS = set(
    """__init__ __call__ __len__ __iter__ __next__ __getitem__ __getitems__ __enter__ __exit__
    __dlpack__ __dlpack_device__""".split()  # noqa: SIM905
)


def json_facts(name, value):
    """Each field's path and type. A null has none: it stands for a value that is not known."""
    kinds = {dict: "object", list: "list", str: "text", bool: "boolean", type(None): "null"}
    facts = {f"{name} is {kinds.get(type(value), 'number')}"}
    if isinstance(value, dict):
        return facts.union(*(json_facts(f"{name}.{key}", part) for key, part in value.items()))
    if isinstance(value, list):
        return facts.union(*(json_facts(f"{name}[]", part) for part in value))
    return facts


def _signature_facts(name, function, is_method):
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    yield f"{name} can be called"
    for place, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes any {parameter.kind.description} arguments"
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at {place}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{name} takes {parameter.name} by name"
        if parameter.default is parameter.empty:
            yield f"{name} requires {parameter.name}"
        else:
            shown = (
                repr(parameter.default) if isinstance(parameter.default, _PLAIN) else "an object"
            )
            yield f"{name} defaults {parameter.name} to {shown}"


def _class_facts(name, kind, package, is_made_by_users):
    for member in dir(kind):
        if member.startswith("_") and member not in _PROTOCOLS:
            continue
        owner = next(base for base in kind.__mro__ if member in vars(base))
        if not owner.__module__.startswith(package):
            continue
        value = getattr(kind, member)
        if member == "__init__":
            yield from _signature_facts(name, value, True) if is_made_by_users else ()
            continue
        yield f"{name}.{member} exists"
        # Python itself calls the special methods, so their parameters' names do not count.
        if callable(value) and member not in _PROTOCOLS:
            is_method = inspect.isfunction(inspect.getattr_static(kind, member))
            yield from _signature_facts(f"{name}.{member}", value, is_method)


def module_facts(module):
    """Where a name is defined does not count, nor do the bases that are the package's own."""
    facts, package = set(), module.__name__.partition(".")[0]
    for public in module.__all__:
        name, value = f"{module.__name__}.{public}", getattr(module, public)
        facts.add(f"{name} exists")
        if inspect.isclass(value):
            facts.update(_class_facts(name, value, package, public != "Batch"))
            foreign = [base for base in value.__mro__ if not base.__module__.startswith(package)]
            named = ("Exception", "StorageReader", "StorageWriter", "AsyncStager")
            facts.update(f"{name} is a {b.__name__}" for b in foreign if b.__name__ in named)
        elif callable(value):
            facts.update(_signature_facts(name, value, False))
    return facts


def _attribute_facts(name, instance):
    own = (key for key in dir(instance) if not key.startswith("_"))
    return {f"{name}.{key} exists" for key in own}


def package_facts(work):
    """With the attributes of instances, and the fields of the dicts that functions return."""
    facts = module_facts(tw) | _attribute_facts("tensorwell.Images", tw.Images())
    facts |= _attribute_facts("tensorwell.Arrays", tw.Arrays())
    facts |= json_facts("tensorwell.__version__", tw.__version__)
    (work / "samples/cat").mkdir(parents=True)
    (work / "samples/cat/0.txt").write_text("text")
    facts |= _attribute_facts("tensorwell.Dataset", tw.Dataset(work / "samples"))
    options = {"device": "cpu", "framework": "numpy"}
    with tw.Loader(work / "samples", 1, fields=["txt"], **options) as loader:
        (batch,) = loader
        facts |= _attribute_facts("tensorwell.Loader", loader)
        facts |= _attribute_facts("tensorwell.Batch", batch)
        field = batch.fields["txt"]._fields
        facts |= {f"tensorwell.Batch.fields[].{key} is at {i}" for i, key in enumerate(field)}
        results = {"Loader.stats()": loader.stats(), "save(stats)": {}, "load(stats)": {}}
    tw.save({"w": np.ones(2)}, work / "weights", {"note": "text"}, stats=results["save(stats)"])
    tw.load(work / "weights", stats=results["load(stats)"], **options)
    results["describe()"] = tw.describe(work / "weights")
    for name, result in json.loads(json.dumps(results)).items():
        facts |= json_facts(f"tensorwell.{name}", result)
    return facts


def checkpoint_facts():
    from tensorwell import checkpoint

    return module_facts(checkpoint) | {
        f"tensorwell.checkpoint.{kind.__name__}.checkpoint_id exists"
        for kind in (checkpoint.Reader, checkpoint.Writer)
        if hasattr(kind(), "checkpoint_id")
    }
