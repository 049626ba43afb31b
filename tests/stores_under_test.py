"""The kinds of store that the promises are tested on."""

import uuid

from freshcall import Gateway
from freshcall.testing import MemoryStore
from tests.redis_servers import PATIENT, SECRET, shared

# Valkey and Sentinel run the same scripts as these, and have the contract suite and the fault tests.
KINDS = ["memory", "sqlite", "split", "redis", "cluster"]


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
        if self.kind == "split":
            return {"store": MemoryStore(), "ledger": sqlite}
        return {"store": f"{shared(request, self.kind).url}?{PATIENT}", "secret": SECRET}

    def gateway(self, name=None, **settings):
        self._gateways.append(Gateway(name or self.name, **self.settings | settings))
        return self._gateways[-1]

    def close(self):
        for gateway in self._gateways:
            gateway.close()
