"""The write, from start to end: authorize, admit, execute. A refusal on the way is explained and audited."""

from typing import Any

from freshcall.core.errors import ApprovalPending, ReceiptRefused, Refused, RequirementFailed
from freshcall.core.operation import State
from freshcall.core.result import Result
from freshcall.engine.admission import Admission
from freshcall.engine.call import Authorize, authorize
from freshcall.engine.desk import Desk
from freshcall.engine.execution import Execution
from freshcall.engine.grounds import Grounds, Write
from freshcall.engine.intent import Intent
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch
from freshcall.engine.steps import Flow


def write(desk: Desk, call: Write, hook: Authorize | None) -> Flow[Result[Any]]:
    if call.parent:
        call.parent.obstacle = f"it called {call.tool.name}, which changes data"
    intent = intent_of(desk, call)
    try:
        yield from authorize(call, hook)
        decided = yield from Admission(desk, intent).decide()
    except Refused as refused:
        call.tool.counts[f"refused:{refused.code}"] += 1
        if intent.is_recorded and not isinstance(refused, ApprovalPending):
            yield from _audit(desk, intent, refused)
        if isinstance(refused, ReceiptRefused | RequirementFailed):
            yield from intent.grounds.explain(refused)
        raise
    if isinstance(decided, Result):
        return decided
    return (yield from Execution(desk, intent, decided).run())


def intent_of(desk: Desk, call: Write) -> Intent:
    return Intent(
        call, Grounds(call, desk.cache, call.options.peers or desk.tools, desk.perform), desk.records
    )


def _audit(desk: Desk, intent: Intent, refused: Refused) -> Flow[None]:
    change = Change(batch=Batch([desk.records.row(intent.at(State.REFUSED, detail=refused.code))]))
    if desk.link.down:
        desk.debts.owe(change)
    else:
        yield from desk.debts.deliver(change)
