"""Mistakes that show only when a policy meets the tool's parameters."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from freshcall.core.errors import ConfigError
from freshcall.core.parameters import Parameters, Signature
from freshcall.core.policy import Binding, Literally, Policy, ReadPolicy, WritePolicy
from freshcall.core.quantities import suggestion
from freshcall.core.tags import Path, Template, follow

_CALLER_FIELDS = ("tenant", "user", "locale", "data_version", "permission_version", "context")


def check_policy(policy: Policy, parameters: Parameters) -> None:
    """Raises a `ConfigError` that starts with the name of the field."""
    _check_names("ignore", policy.ignore, parameters)
    _check_names("inject", policy.inject, parameters)
    if isinstance(policy, ReadPolicy):
        _check_names("bucket", policy.bucket, parameters)
        _check_tags("depends_on", policy.depends_on, parameters)
        for template in policy.depends_on or ():
            for path in template.paths:
                if problem := _not_in_key(policy, path):
                    raise ConfigError(f"depends_on: {template.text!r} {problem}")
    elif isinstance(policy, WritePolicy):
        _check_names("pass_id_as", [policy.pass_id_as] if policy.pass_id_as else [], parameters)
        _check_tags("changes", policy.changes, parameters)


def resolve_binding(
    field: str,
    binding: Binding | None,
    other: str,
    its: Parameters,
    left_out: Collection[str],
    gives: Parameters,
) -> Binding:
    """The arguments of the tool `other`, whose parameters are `its`, in terms of a write's parameters."""
    takes = [name for name in its.names if name not in left_out]
    takes_any = its.open and isinstance(its, Signature)
    if binding is None:
        binding = {name: (name,) for name in takes if name in gives.names}
        # An argument that stayed unbound could be the very one that says which record is meant.
        unbound = [name for name in takes if name not in binding and (name in its.required or not binding)]
        if unbound := unbound or ["**kwargs"] * takes_any:
            raise ConfigError(
                f"{field}: {other} takes {unbound[0]!r}, and this write has no argument of the same name; "
                f'map them, as in {{"{unbound[0]}": "<argument of the write>"}}, or write {{}} to bind none'
            )
    for name, source in binding.items():
        if takes and name not in takes and not takes_any:
            raise ConfigError(f"{field}: {other} has no argument {name!r}; {suggestion(name, takes)}")
        if not isinstance(source, Literally) and source[0] not in ("result", "caller"):
            _check_names(field, source[:1], gives)
    return binding


def bound_values(binding: Binding, roots: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a binding picks. A plain argument that the call left out stays left out."""
    values = {}
    for name, source in binding.items():
        if isinstance(source, Literally):
            values[name] = source.value
        elif len(source) > 1:
            found = follow(roots, source)
            values[name] = found if "*" in source or len(found) > 1 else found[0]
        elif source[0] in roots:
            values[name] = roots[source[0]]
    return values


def _check_names(field: str, names: Iterable[str], parameters: Parameters) -> None:
    known = [*parameters.names, *parameters.implied]
    for name in names:
        if name not in known and not parameters.open:
            raise ConfigError(f"{field}: the tool has no argument {name!r}; {suggestion(name, known)}")


def _check_tags(field: str, templates: Iterable[Template] | None, parameters: Parameters) -> None:
    for template in templates or ():
        for root, *below in template.paths:
            if root == "caller" and (part := next(iter(below), "")) not in _CALLER_FIELDS:
                advice = suggestion(part, _CALLER_FIELDS)
                raise ConfigError(f"{field}: {template.text!r} names no part of the caller; {advice}")
            if root in ("caller", "result") and root in parameters.names:
                raise ConfigError(
                    f"{field}: in {template.text!r}, {root!r} means the call's {root}, not the argument of "
                    "that name; rename the argument, or use the whole family"
                )
            if root not in ("caller", "result"):
                _check_names(f"{field}: in {template.text!r}", [root], parameters)


def _not_in_key(policy: ReadPolicy, path: Path) -> str | None:
    """Calls that share an entry must also share its tags."""
    if path[0] in policy.ignore | policy.inject:
        return f"uses {path[0]!r}, which is left out of the key; take it out of ignore and inject"
    if path[:2] == ("caller", "user") and policy.share != "user":
        return 'names one user, but the result is shared; use share = "user"'
    if path[:2] in (("caller", "tenant"), ("caller", "permission_version")) and policy.share == "public":
        return 'names one tenant, but the result is public; use share = "tenant"'
    if (
        path[:2] == ("caller", "context")
        and policy.vary is not None
        and not policy.vary.intersection(path[2:3])
    ):
        return "uses context that is left out of the key; add it to vary"
    return None
