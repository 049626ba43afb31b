from contextlib import suppress

import pytest

from freshcall.core.errors import OperationRunning
from freshcall.integrations.operation_ids import OperationIds


@pytest.mark.parametrize(("seconds", "is_retry"), [(5, True), (3600, False)])
def test_a_write_that_was_still_running_is_retried_soon_or_else_wanted_anew(
    gateway, clock, ann, seconds, is_retry
):
    gateway.write(name="refund")(lambda order_id: None)
    ids = OperationIds()

    def id_at(place, is_running=False):
        call = gateway.begin("refund", {"order_id": "A1"})
        with suppress(OperationRunning), ids.naming(call, lambda: place):
            if is_running:
                raise OperationRunning("Send it again.")
        return call.options.operation_id

    first = id_at("turn 1", is_running=True)
    clock.advance(seconds)
    second = id_at("turn 2")
    assert (second == first) is is_retry
    assert id_at("turn 2") == second and id_at("turn 3") not in (first, second)
