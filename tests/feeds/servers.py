"""A real Home Assistant Core, a real PostgreSQL, and a relay that can be cut, all on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx2
import psycopg2
import pytest

from tests.redis_servers import Deployment, free_port, until

INSTALLED = Path(__file__).parents[2] / ".servers"


class HomeAssistantCore(Deployment):
    def __init__(self):
        super().__init__()
        self.python = INSTALLED / "home-assistant/venv/bin/python"
        if not self.python.exists():
            pytest.skip("Home Assistant is not installed; run .ci/install/home-assistant")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="freshcall-home-")))
        self.http = self.enter_context(httpx2.Client(base_url=f"{self.url}/api", trust_env=False, timeout=30))

    def start(self):
        """Also after `stop`, on the same port and files."""
        script = Path(__file__).with_name("home_assistant_core.py")
        with (self.folder / "log").open("w") as log:
            # Isolated, so that it keeps its bytecode whatever the environment says, and restarts quickly.
            self.process = subprocess.Popen(
                [self.python, "-I", script, self.folder, str(self.port)], stderr=log
            )
        self.callback(self.process.wait)
        self.callback(self.process.kill)
        until(self._is_ready, 120)

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def state(self, entity):
        return self.http.get(f"/states/{entity}").json()

    def call(self, service, entity, **data):
        path = service.replace(".", "/")
        self.http.post(f"/services/{path}", json={"entity_id": entity, **data}).raise_for_status()

    def switch(self, name, to, window=None):
        """With `window`, wait until the sensor that follows this switch says so."""
        self.call(f"input_boolean.turn_{to}", f"input_boolean.{name}")
        until(lambda: window is None or self.state("binary_sensor.window")["state"] == window)

    def move_window(self, to):
        self.switch("window", to, window=to)

    def reset(self):
        for name in ("offline", "pump", "safe"):
            self.switch(name, "off")
        self.move_window("off")
        self.call("climate.set_hvac_mode", "climate.room", hvac_mode="cool")
        self.call("climate.set_temperature", "climate.room", temperature=22)

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError, httpx2.HTTPError, ValueError):
            self.token = (self.folder / "token").read_text()
            self.http.headers["Authorization"] = f"Bearer {self.token}"
            return self.http.get("/core/state").json()["state"] == "RUNNING"
        return False


class PostgreSQL(Deployment):
    def __init__(self, wal_level="logical"):
        super().__init__()
        system = subprocess.getoutput("pg_config --bindir")
        initdb = shutil.which("initdb", path=f"{INSTALLED / 'postgres/bin'}{os.pathsep}{system}")
        self.programs = Path(
            initdb or pytest.skip("PostgreSQL is not installed; run .ci/install/postgres")
        ).parent
        self.port, self.wal_level = free_port(), wal_level
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="freshcall-postgres-")))
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)

    def start(self):
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N")
        self.callback(self._run, "pg_ctl", "-D", "data", "-m", "immediate", "stop")
        self.restart("start")

    def restart(self, verb="restart"):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c wal_level={self.wal_level} -c fsync=off"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-m", "immediate", verb, "-o", options)

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, database="postgres"):
        with closing(psycopg2.connect(self.url(database))) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def psql(self, statement, database):
        self._run("psql", "-X", self.url(database), "-c", statement)

    def _run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)


class Relay(ExitStack):
    """The network between a feed and its source."""

    def __init__(self, port):
        super().__init__()
        self._target, self._sockets, self._is_cut = port, [], False
        self.flowing = threading.Event()
        """Clear it for a silence in which nothing is closed."""
        self.flowing.set()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self._listener.getsockname()[1]
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.callback(self.flowing.set)
        self.callback(self.cut)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self._is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                self.flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
