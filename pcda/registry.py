"""The component registries. Building a component validates its option names and value types."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import mmengine.registry
from mmengine.registry import Registry

from pcda.errors import PcdaError, format_suggestion, require

INIT_CFG_HINT = (
    "Only subclasses of MMEngine's BaseModule accept init_cfg. "
    "To initialize the weights from a checkpoint, use --from."
)


def _matches_annotation(value: Any, annotation: Any) -> bool:
    """Check scalars, literals, unions, sequences and mappings. Other annotations always match."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin in (types.UnionType, typing.Union):
        return any(_matches_annotation(value, member) for member in arguments)
    if origin is Sequence and arguments:
        if not isinstance(value, list | tuple):
            return False
        return all(_matches_annotation(item, arguments[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping)
    if annotation in (int, float):
        return isinstance(value, int | annotation) and not isinstance(value, bool)
    if annotation in (bool, str, types.NoneType):
        return isinstance(value, annotation)
    return True


def call_with_options(
    factory: Callable[..., Any], options: Mapping[str, Any], name: str = ""
) -> Any:
    """Call `factory(**options)` after validating `options` against its signature.

    Args:
        factory: A class or function.
        options: The keyword arguments, usually from a config.
        name: The name used in error messages. The default is `factory.__name__`.

    Returns:
        The result of the call.

    Raises:
        PcdaError: If an option is unknown, is missing or has the wrong type.
    """
    name = name or factory.__name__
    parameters = inspect.signature(factory).parameters
    accepts_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for key, value in options.items():
        if key not in parameters:
            hint = INIT_CFG_HINT if key == "init_cfg" else format_suggestion(key, parameters)
            require(accepts_kwargs, f"{name} has no option {key!r}. {hint}")
            continue
        annotation = parameters[key].annotation
        if value is not parameters[key].default and not _matches_annotation(value, annotation):
            expected_type = inspect.formatannotation(annotation).rpartition("abc.")[2]
            raise PcdaError(f"{name}: {key} must be {expected_type}, not {value!r}.")
    for key, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not is_variadic and parameter.default is parameter.empty:
            require(key in options, f"{name} needs the option {key!r}.")
    return factory(**options)


def resolve_type(registry: Registry, cfg: Any) -> Any:
    """Look up the class that a config's `type` names.

    Unlike MMEngine's lookup, this never imports a module by name, because the config in a
    checkpoint could then execute arbitrary code.

    Args:
        registry: The registry to search.
        cfg: A mapping whose `type` is a class or a registered name, optionally with a scope, as
            in `pcda.DGCNN`.

    Returns:
        The registered class or factory function.
    """
    require(
        isinstance(cfg, Mapping) and "type" in cfg,
        f"The {registry.name} config must be a dict with the key 'type', not {cfg!r}.",
    )
    type_name = cfg["type"]
    if callable(type_name):
        return type_name
    scope, _, name = str(type_name).rpartition(".")
    scope = scope or cfg.get("_scope_") or "pcda"
    scopes = {"pcda": registry, registry.root.scope: registry.root, **registry.root.children}
    require(
        scope in scopes,
        f"The {registry.name} {type_name!r} is not registered, because its scope {scope!r} is not "
        "loaded. Add the module that registers it to custom_imports.",
    )
    factory = scopes[scope].get(name)
    suggestion = format_suggestion(name, registry.module_dict)
    require(callable(factory), f"The {registry.name} {type_name!r} is not registered. {suggestion}")
    return factory


def _merge_options(
    cfg: Mapping[str, Any], default_args: Mapping[str, Any] | None
) -> dict[str, Any]:
    options = {**(default_args or {}), **cfg}
    return {key: value for key, value in options.items() if key not in ("type", "_scope_")}


def _build_component(
    cfg: Any, registry: Registry, default_args: Mapping[str, Any] | None = None
) -> Any:
    return call_with_options(resolve_type(registry, cfg), _merge_options(cfg, default_args))


def _build_objective(
    cfg: Any, registry: Registry, default_args: Mapping[str, Any] | None = None
) -> Any:
    """Build an objective, whose constructor may omit the `network` and `weight` parameters."""
    factory, options = resolve_type(registry, cfg), _merge_options(cfg, default_args)
    parameters = inspect.signature(factory).parameters
    if "network" not in parameters:
        options.pop("network", None)
    weight = None if "weight" in parameters else options.pop("weight", None)
    objective = call_with_options(factory, options)
    if weight is not None:
        require(
            _matches_annotation(weight, float),
            f"{factory.__name__}: weight must be float, not {weight!r}.",
        )
        objective.weight = weight
    return objective


def _create_registry(
    name: str, package: str, parent: Registry | None = None, modules: Sequence[str] = ()
) -> Registry:
    """Create a registry that imports `package` and its submodules `modules` on first use."""
    locations = [package, *(f"{package}.{module}" for module in modules)]
    return Registry(name, _build_component, parent=parent, scope="pcda", locations=locations)


DATASETS = _create_registry(
    "dataset", "pcda.datasets", mmengine.registry.DATASETS, ["folders", "generated", "hdf5"]
)
CHANNELS = _create_registry("channel", "pcda.channels")
TRANSFORMS = _create_registry(
    "transform",
    "pcda.transforms",
    mmengine.registry.TRANSFORMS,
    ["augmentation", "collapse", "cropping"],
)
DEGRADATIONS = _create_registry("degradation", "pcda.simulation")
SIMULATORS = _create_registry("simulator", "pcda.simulation")
REGISTRATIONS = _create_registry("registration", "pcda.registration")
POSE_DETECTORS = _create_registry("pose detector", "pcda.registration")
MODELS = _create_registry("model", "pcda.models", mmengine.registry.MODELS)
OBJECTIVES = Registry("objective", _build_objective, scope="pcda", locations=["pcda.objectives"])
LABELLERS = _create_registry("labeller", "pcda.labellers")
METRICS = _create_registry("metric", "pcda.evaluation", mmengine.registry.METRICS)
HOOKS = _create_registry("hook", "pcda.engine.hooks", mmengine.registry.HOOKS)
SUPPORTS = _create_registry("support remover", "pcda.instances")
SEGMENTERS = _create_registry("instance segmenter", "pcda.instances")
