"""The tests that a store must pass. They hold it to `freshcall.engine.ports`.

    class TestMyStore(StoreContract):
        @pytest.fixture
        def open_store(self, tmp_path):
            return lambda: MyStore(tmp_path)

`Fixtures` lists what else a subclass may override.
"""

import pytest

pytest.register_assert_rewrite(*[f"{__name__}.{part}" for part in ("entries", "ledger", "stamps", "whole")])

from freshcall.testing.contract.entries import EntriesContract  # noqa: E402
from freshcall.testing.contract.ledger import LedgerContract  # noqa: E402
from freshcall.testing.contract.stamps import HoldsContract, StampsContract  # noqa: E402
from freshcall.testing.contract.whole import WholeContract  # noqa: E402

__all__ = ["StoreContract"]


class StoreContract(EntriesContract, StampsContract, HoldsContract, LedgerContract, WholeContract):
    """Subclass it under a name that starts with `Test`."""
