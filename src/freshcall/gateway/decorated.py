"""A decorated tool: a plain function with the original's name, docstring and signature, and two extras."""

from collections.abc import Callable, Collection, Coroutine, Mapping
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from msgspec.structs import replace

from freshcall.core.caller import identifier
from freshcall.core.errors import Unfaithful
from freshcall.core.parameters import Signature
from freshcall.core.policy import Hook
from freshcall.core.result import Result
from freshcall.engine.call import NO_OPTIONS, Call, Options
from freshcall.engine.tool import Tool

if TYPE_CHECKING:
    from freshcall.gateway.facade import Gateway

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
C = TypeVar("C", covariant=True)
T = TypeVar("T")

Receipts = str | Collection[str | None] | Mapping[str, str | None] | None


class Decorated(Protocol, Generic[P, R, C]):
    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def call(self, *args: P.args, **kwargs: P.kwargs) -> C:
        """Like calling it, but gives the `Result`."""

    def using(
        self, *, receipt: Receipts = None, operation_id: str | None = None, fresh: bool = False
    ) -> Self:
        """The same tool, with these options on each call."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "Decorated[Concatenate[Any, Q], R, C]", instance: object, owner: type, /
    ) -> Callable[Q, R]: ...


class Decorator(Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Decorated[P, Coroutine[Any, Any, T], Coroutine[Any, Any, Result[T]]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Decorated[P, T, Result[T]]: ...


def options_from(
    receipt: Receipts = None,
    operation_id: str | None = None,
    fresh: bool = False,
    approver: Hook | None = None,
    variant: str = "",
) -> Options:
    if not (receipt or fresh or approver or variant) and operation_id is None:
        return NO_OPTIONS
    given = (
        receipt.values()
        if isinstance(receipt, Mapping)
        else receipt
        if isinstance(receipt, list | tuple | set)
        else [receipt]
    )
    tokens = {token for each in given if each for token in str(each).replace(",", " ").split()}
    operation_id = None if operation_id is None else identifier(operation_id)
    return Options(
        fresh=fresh,
        receipts=tuple(sorted(tokens)),
        operation_id=operation_id,
        approver=approver,
        variant=variant,
    )


def _is_under_way(call: Call[Any]) -> bool:
    """Whether an adapter has already taken this very call through the gateway."""
    if call.parent is None or call.parent.stands_for is not call.tool:
        return False
    call.parent.stands_for = None
    return True


def _bind_method(tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`shop.refund.call` is the class's function, so Python does not fill in `self`."""
    name = tool.function.__name__
    if not (args and (hasattr(type(args[0]), name) or name.startswith("__"))):  # the latter are mangled
        raise TypeError(f"on a method, .call and .using take the object first: shop.{name}.call(shop, ...)")
    return tool.parameters.bind(*args, **kwargs)


def decorated(gateway: "Gateway", tool: Tool[Any], options: Options = NO_OPTIONS) -> Any:
    assert isinstance(tool.parameters, Signature)
    bind, is_method = tool.parameters.bind, next(iter(tool.parameters.names), None) == "self"
    plain = replace(options, mint=False)  # a plain call has nowhere to show a receipt
    if is_method and options is not NO_OPTIONS:
        bind = partial(_bind_method, tool)

    is_rewritten = getattr(tool.policy, "bucket", None) or getattr(tool.policy, "pass_id_as", None)

    def written(call: Call[Any], args: Any, kwargs: Any) -> Call[Any]:
        call.as_written = None if is_rewritten else partial(tool.function, *args, **kwargs)
        return call

    def blocking(*args: Any, **kwargs: Any) -> Any:
        engine = gateway.engine
        call = engine.begin(tool, bind(*args, **kwargs), None, plain)
        try:
            if kept := engine.recall(call):
                return engine.cache.value(call, kept)
        except Unfaithful:
            pass  # the flow says why
        if _is_under_way(call):
            return tool.function(*args, **kwargs)
        return gateway.run(engine.perform(written(call, args, kwargs))).value

    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        engine = gateway.engine
        call = engine.begin(tool, bind(*args, **kwargs), None, plain)
        try:
            if kept := engine.recall(call):
                return engine.cache.value(call, kept)
        except Unfaithful:
            pass  # the flow says why
        if _is_under_way(call):
            return await tool.function(*args, **kwargs)
        return (await gateway.arun(engine.perform(written(call, args, kwargs)))).value

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = _bind_method(tool, *args, **kwargs) if is_method else bind(*args, **kwargs)
        perform = gateway.aperform if tool.is_async else gateway.perform
        return perform(written(gateway.engine.begin(tool, arguments, None, options), args, kwargs))

    def using(*, receipt: Receipts = None, operation_id: str | None = None, fresh: bool = False) -> Any:
        operation_id = options.operation_id if operation_id is None else operation_id
        return decorated(
            gateway, tool, options_from(receipt or options.receipts, operation_id, fresh or options.fresh)
        )

    wrapper: Any = wraps(tool.function)(awaitable if tool.is_async else blocking)
    wrapper.call, wrapper.using, wrapper.freshcall_tool = call, using, tool
    return wrapper
