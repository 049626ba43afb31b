import subprocess
import sys
import time

from freshcall import Caller

HOSTILE = [
    "</td></title></style><script>alert(1)</script>",
    '" onmouseover="alert(1)" x="',
    "<img src=x onerror=alert(1)>",
    "{{ 7 * 7 }} &amp; <!-- <b>",
    'a"} 1\nfreshcall_store_up 0\\',
    "\x1b]0;title\x07\x1b[2J\x1f\r",
    "[bold red]markup[/]",
    "\u202egnirts_desrever",
    "查询订单 📦",
    "long" * 100,
]


class HttpError(Exception):
    def __init__(self, status_code):
        super().__init__(f"ann@example.com got {status_code}")
        self.status_code = status_code


class Origin:
    """Answers with whatever `answer` is now: a value, an exception, or a function that gives either."""

    def __init__(self, answer="open"):
        self.answer, self.calls = answer, 0

    def read_on(self, gateway, **policy):
        @gateway.read(**{"ttl": 60, "version": "1", "depends_on": ["order:{order_id}"]} | policy)
        def get_order(order_id):
            self.calls += 1
            answer = self.answer() if callable(self.answer) else self.answer
            if isinstance(answer, Exception):
                raise answer
            return answer

        return get_order


def user(name, *permissions):
    return Caller(tenant="acme", user=name, permissions=permissions)


def counts(gateway, tool="get_order"):
    return gateway.stats().get(tool, {})


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.002)


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


def freshcall(*arguments, cwd=None):
    return python("-m", "freshcall", *arguments, cwd=cwd)
