"""Why one read's results changed, and so which writes must outdate it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec import Struct

from freshcall.core.outcomes import Outcome
from freshcall.simulate.names import share_a_subject, sounds_like_identifier
from freshcall.simulate.suggest.evidence import ANY, ENOUGH, SAME_USER, Actor, Evidence, Link, Repeat
from freshcall.simulate.suggest.fields import Fields, is_in_result, name_of
from freshcall.simulate.suggest.lifetimes import ttl_below

ENOUGH_TO_CLEAR = 2 * ENOUGH
"""For a suspect, such as a write that names what a read asked for: it may act only now and then."""
_RELIABLE = 0.9


class Effect(Struct):
    """What one write does to one read."""

    links: list[Link]
    """Empty for nothing."""
    changed: int
    unchanged: int
    """Repeats that the links reach."""
    spared: int
    """Repeats across the write that they do not reach, and that did not differ."""


class Causes:
    def __init__(
        self, evidence: Evidence, fields: Fields, read: str, writes: Sequence[str], rejecting: Collection[str]
    ) -> None:
        self._evidence, self._fields, self._read, self._rejecting = evidence, fields, read, rejecting
        self._changed, self._unchanged = evidence.changed[read], evidence.unchanged[read]
        self.needed: defaultdict[Actor, list[Link]] = defaultdict(list)
        self.unexplained = set(self._changed)
        self.ttl: int | None = None
        """Where results change by themselves: a lifetime within which none did."""
        succeeded, failed = [Actor(tool) for tool in writes], [Actor(tool, True) for tool in writes]
        # What a read was asked for says more than what its result happens to mention.
        self._explain(
            succeeded, lambda actor: [k for k in self._identifiers(actor) if not is_in_result(k.read)]
        )
        self._explain(succeeded, self._identifiers)
        self._explain(succeeded, lambda actor: [SAME_USER], only_reliably=True)
        self._explain(succeeded, lambda actor: [ANY], only_reliably=True)
        self._doubtful = set(self.unexplained)
        self._explain(succeeded, lambda actor: [SAME_USER])
        self._explain(failed, self._identifiers)
        self._explain(failed, lambda actor: [SAME_USER])
        if self.unexplained and (ttl := ttl_below(self.unexplained, self._unchanged)):
            self.ttl = ttl
        else:
            self._explain(succeeded, lambda actor: [ANY])
            self._explain(failed, lambda actor: [ANY])

    @property
    def drains(self) -> bool:
        """Whether asking seems to use the answer up, as with an inbox that shows only what is new."""
        emptied = sum(repeat.after.outcome is Outcome.EMPTY for repeat in self._doubtful)
        kept = sum(repeat.after.outcome is Outcome.SUCCESS for repeat in self._unchanged)
        return emptied > kept

    def is_changed_by(self, other: str) -> bool:
        """Whether what no write explains follows the calls of another supposed read."""
        actor = Actor(other)
        for link in [*self._identifiers(actor), SAME_USER] if self._doubtful else ():
            reached = self._reach(actor, link)
            elsewhere = len(self._doubtful - reached), len(self._unchanged - reached)
            if self._is_reliable(reached, self._doubtful) and elsewhere[0] < elsewhere[1]:
                return True
        return False

    def effect_of(self, write: str) -> Effect:
        actor = Actor(write)
        links = list(dict.fromkeys([*self.needed[actor], *self.needed[Actor(write, True)]]))
        self._add_likely(actor, links)
        across, own = (self._reach(actor, link) & self._unchanged for link in (ANY, SAME_USER))
        if not links and len(own) < ENOUGH and self._may_be_personal(write):
            links = [SAME_USER]
        reached = self._reached(actor, links)
        if ANY in links or len(across - reached) < ENOUGH:
            links, reached = [ANY], self._reach(actor, ANY)
        changed = len(reached & self._changed)
        return Effect(links, changed, len(reached) - changed, len(across - reached))

    def _may_be_personal(self, write: str) -> bool:
        """Whether only the writer's own repeats can clear a write, as for a list of the user's orders."""
        takes_arguments = any(not field.in_result for field in self._fields.of(Actor(self._read), False))
        varies = bool(self._changed) or self._read in self._evidence.differs_by_user
        return varies or not takes_arguments or share_a_subject(self._read, write)

    def _add_likely(self, actor: Actor, links: list[Link]) -> None:
        """Identifiers that no change has needed so far, and that too few repeats speak against."""
        identifiers = self._identifiers(actor)
        has_one_argument = (
            sum(not field.in_result for field in self._fields.of(Actor(self._read), False)) == 1
        )
        for link in sorted(identifiers, key=lambda link: is_in_result(link.read)):
            names = name_of(link.read), name_of(link.write)
            if is_in_result(link.read):
                is_likely = not links and "[*]" not in link.write
            else:
                is_likely = has_one_argument or sounds_like_identifier(names[0]) or names[0] == link.write
            against = (self._reach(actor, link) & self._unchanged) - self._reached(actor, links)
            # No log clears `edit_order` of changing that order's `get_order`: its data may have been reset.
            is_evident = not is_in_result(link.read) and share_a_subject(self._read, actor.tool)
            if is_likely and link not in links and (is_evident or len(against) < ENOUGH_TO_CLEAR):
                links.append(link)

    def _explain(
        self, actors: Sequence[Actor], links_of: Callable[[Actor], list[Link]], only_reliably: bool = False
    ) -> None:
        """A write after which results nearly always differ is heard first, and so clears the others."""
        if not self.unexplained:
            return
        options = {(actor, link): self._reach(actor, link) for actor in actors for link in links_of(actor)}
        self._cover(
            {key: reach for key, reach in options.items() if self._is_reliable(reach, self.unexplained)}
        )
        if not only_reliably:
            self._cover(options)

    def _cover(self, options: Mapping[tuple[Actor, Link], frozenset[Repeat]]) -> None:
        """A field of the read at a time, the most exact first, with each write that it ties to a change."""

        def exactness(option: tuple[Actor, Link]) -> float:
            gain, loss = len(options[option] & self.unexplained), len(options[option] & self._unchanged)
            return gain / (gain + loss + 1)

        while useful := [option for option, reach in options.items() if reach & self.unexplained]:
            useful.sort(key=exactness, reverse=True)
            suspects: dict[Actor, Link] = {}
            for actor, link in useful:
                if link.read == useful[0][1].read:
                    suspects.setdefault(actor, link)
            for actor in reversed(list(suspects)):
                others = [options[option] for option in suspects.items() if option[0] != actor]
                if self._is_bystander(options[actor, suspects[actor]].difference(*others)):
                    del suspects[actor]
            for actor, link in suspects.items():
                self.needed[actor].append(link)
                self.unexplained -= options[actor, link]

    def _is_bystander(self, reached_alone: frozenset[Repeat]) -> bool:
        same = len(reached_alone & self._unchanged)
        return same >= ENOUGH_TO_CLEAR and self.unexplained.isdisjoint(reached_alone)

    def _is_reliable(self, reached: frozenset[Repeat], changes: set[Repeat]) -> bool:
        explained = len(reached & changes)
        return explained >= 3 and explained >= _RELIABLE * (explained + len(reached & self._unchanged))

    def _identifiers(self, actor: Actor) -> list[Link]:
        return self._fields.links(self._read, actor, actor.tool in self._rejecting)

    def _reach(self, actor: Actor, link: Link) -> frozenset[Repeat]:
        return self._evidence.reach(self._read, actor, link)

    def _reached(self, actor: Actor, links: list[Link]) -> frozenset[Repeat]:
        return frozenset().union(*(self._reach(actor, link) for link in links))
