"""`python -m bench.accuracy speed` and `python -m bench.accuracy study`."""

import argparse
from pathlib import Path

from bench.accuracy import speed, study


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy")
    commands = parser.add_subparsers(dest="command", required=True)
    race = commands.add_parser("speed", help="the batches against a SciPy loop")
    race.add_argument("--rows", type=int, nargs="+", default=[1000, 25_000])
    race.add_argument("--draws", type=int, default=1000, help="permutations, and projections")
    paper = commands.add_parser("study", help="the paper's study on a public table")
    paper.add_argument("--repeats", type=int, default=100)
    paper.add_argument("--rates", type=float, nargs="+", default=[0.01, 0.05, 0.1])
    paper.add_argument("--output", type=Path, default=Path("paper-results"), help="a folder")
    for command in race, paper:
        command.add_argument("--device", default="auto")
    given = parser.parse_args()
    if given.command == "speed":
        print(speed.race(given.rows, given.draws, given.device).round(3).to_string(index=False))
    else:
        print(study.run(given.rates, given.repeats, given.device, given.output))


main()
