"""`python -m bench.accuracy`, with `speed`, `calls` or `study`."""

import argparse
from pathlib import Path

from bench.accuracy import calls, speed, study


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy")
    commands = parser.add_subparsers(dest="command", required=True)
    race = commands.add_parser("speed", help="the batches against a SciPy loop")
    race.add_argument("--rows", type=int, nargs="+", default=[1000, 25_000])
    race.add_argument("--draws", type=int, default=1000, help="permutations, and projections")
    each = commands.add_parser("calls", help="the time of each call that scores or draws")
    each.add_argument("--rows", type=int, nargs="+", default=[1000, 10**6])
    each.add_argument("--parts", nargs="+", choices=calls.PARTS, default=calls.PARTS)
    paper = commands.add_parser("study", help="the paper's study on a public table")
    paper.add_argument("--repeats", type=int, default=100)
    paper.add_argument("--rates", type=float, nargs="+", default=[0.01, 0.05, 0.1])
    paper.add_argument("--output", type=Path, default=Path("paper-results"), help="a folder")
    for command in race, each, paper:
        command.add_argument("--device", default="auto")
    given = parser.parse_args()
    if given.command == "speed":
        print(speed.race(given.rows, given.draws, given.device).round(3).to_string(index=False))
    elif given.command == "calls":
        print(calls.run(given.rows, given.parts, given.device).round(2).to_string())
    else:
        print(study.run(given.rates, given.repeats, given.device, given.output))


main()
