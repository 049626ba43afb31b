"""An application's own module, whose functions fetch the run's context for themselves."""

from functools import lru_cache, partial, wraps

import langgraph.config
from langgraph.runtime import get_runtime as this_run


def user():
    return this_run().context.user


def step():
    return langgraph.config.get_config()["metadata"]["langgraph_step"]


def for_the_user(function):
    @wraps(function)
    def call():
        return function() + user()

    return call


class Session:
    @property
    def user(self):
        return user()


class Client:
    __slots__ = ("session",)

    def __init__(self):
        self.session = Session()

    def fetch(self):
        return self.session.user

    def ping(self):
        return "pong"


CLIENT = Client()
BY_KIND = {"user": partial(lru_cache(maxsize=0)(user))}
