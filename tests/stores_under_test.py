"""The kinds of store that the promises are tested on."""

import uuid

from freshcall import Gateway
from freshcall.testing import MemoryStore

KINDS = ["memory", "sqlite", "split"]


class Place:
    def __init__(self, request, folder):
        self.kind, self.folder = request.param, folder
        self.name = f"shop-{uuid.uuid4().hex[:8]}"
        self.settings = self._settings(request)
        self._gateways = []

    def _settings(self, request):
        sqlite = f"sqlite:///{self.folder}/state.db"
        if self.kind == "memory":
            return {"store": MemoryStore()}
        if self.kind == "sqlite":
            return {"store": sqlite}
        return {"store": MemoryStore(), "ledger": sqlite}

    def gateway(self, name=None, **settings):
        self._gateways.append(Gateway(name or self.name, **self.settings | settings))
        return self._gateways[-1]

    def close(self):
        for gateway in self._gateways:
            gateway.close()
