from dataclasses import dataclass

OUTDATED = "promise 2: an outdated result"
RAN_TWICE = "promise 5: an operation ran twice"
OUTDATED_GROUNDS = "promise 6: it rests on an outdated read"

MUTANTS = {}


@dataclass(frozen=True)
class Mutant:
    owner: object
    attribute: str
    function: object
    caught_as: str
    """The start of the model's complaint. Any other, such as a TypeError from the patch, does not count."""
    weather: str
    store: str

    def apply(self, monkeypatch):
        """Raises AttributeError if its target is gone."""
        original, function = getattr(self.owner, self.attribute), self.function
        if callable(original):
            monkeypatch.setattr(self.owner, self.attribute, lambda *a, **k: function(original, *a, **k))
        else:
            monkeypatch.setattr(self.owner, self.attribute, function(original))


def mutant(owner, attribute, caught_as, weather, store="memory"):
    """The function gets the original and then its arguments. For a constant, it returns the new value."""

    def register(function):
        rule = function.__module__.rpartition(".")[2]
        MUTANTS[f"{rule}.{function.__name__}"] = Mutant(owner, attribute, function, caught_as, weather, store)
        return function

    return register


def nothing():
    """A flow without steps."""
    yield from ()
