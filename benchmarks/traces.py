"""How much of what could be reused do written and suggested policies reuse, and how often wrongly?

    python -m benchmarks.traces [LOG...] [--per-conversation] [--policy FILE]

Each log is JSON Lines, one conversation a line. A suggestion is scored on the log it came from, and on the
half that it did not see. All rows of a log share one oracle, so a policy cannot gain by declaring few reads.
"""

import argparse
import tomllib
from pathlib import Path

from freshcall.gateway.config import Config
from freshcall.gateway.config_file import load_config, parse_config
from freshcall.simulate import Log, replay_log
from freshcall.simulate.suggest import suggest

EXAMPLE = Path(__file__).parents[1] / "examples/shop_log.jsonl"


def rows(path, policy, per_conversation):
    log = Log([path], per_conversation=per_conversation)
    calls = list(log)
    middle = (calls[-1].place.line + 1) // 2
    first = [call for call in calls if call.place.line <= middle]
    second = calls[len(first) :]

    def suggested(evidence):
        return parse_config(tomllib.loads(suggest(evidence)))

    trials = [
        ("suggested, same calls", suggested(calls), calls),
        ("suggested from half 1, on half 2", suggested(first), second),
        ("suggested from half 2, on half 1", suggested(second), first),
    ]
    if policy:
        trials += [
            ("written", policy, calls),
            ("written, on half 2", policy, second),
            ("written, on half 1", policy, first),
        ]
    for label, config, scored in trials:
        report = replay_log(log, config, scored)
        references = replay_log(log, policy or Config(name="none"), scored).references
        oracle, everything, flush = references.oracle, references.cache_everything, references.flush_on_write
        yield (
            path.name.split(".")[0],
            label,
            report.calls,
            sum(tally.calls for tally in report.tools.values() if tally.kind == "undeclared"),
            report.hits,
            report.wrong_hits,
            oracle.hits,
            f"{(report.hits - report.wrong_hits) / oracle.hits:.0%}" if oracle.hits else "",
            f"{everything.hits} / {everything.wrong_hits}",
            f"{flush.hits} / {flush.wrong_hits}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="*", type=Path, default=[EXAMPLE])
    parser.add_argument("--policy", type=load_config, help="such as benchmarks/traces_policy.toml")
    parser.add_argument("--per-conversation", action="store_true", help="the data was reset before each")
    options = parser.parse_args()
    print("| Log | Policy | Calls | Without a rule | Hits | Wrong | Oracle | Share | Everything | Flush |")
    print("|---|---|" + "---:|" * 8)
    for path in options.logs:
        for row in rows(path, options.policy, options.per_conversation):
            print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    main()
