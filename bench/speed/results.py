"""One run's results, kept on disk as they come."""

import json
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Any

from bench.speed.machine import describe
from bench.speed.plot import plot
from bench.speed.report import markdown, outcome

# Drawing takes longer than many measurements do.
_SECONDS_BETWEEN_PLOTS = 30


class Results:
    """Writes `form`.json and .md after every record, and .png now and then and on closing."""

    def __init__(self, folder: Path, form: str, settings: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._stem, self._began, self._plotted = folder / form, monotonic(), monotonic()
        self.run: dict[str, Any] = {
            "form": form,
            "started": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC",
            "finished": False,
            "machine": describe(),
            "settings": settings,
            **{section: [] for section in ("contestants", "cases", "times", "steps")},
        }

    def add(self, section: str, record: dict[str, Any]) -> None:
        self.run[section].append(record)
        names = [
            str(record[key]) for key in ("case", "contestant", "step", "device", "rows") if key in record
        ]
        print(f"[{monotonic() - self._began:4.0f} s]", *names, outcome(record), flush=True)
        self.save(with_plot=monotonic() - self._plotted > _SECONDS_BETWEEN_PLOTS)

    def save(self, with_plot: bool) -> None:
        for suffix, text in (".json", json.dumps(self.run, indent=1)), (".md", markdown(self.run)):
            draft = self._stem.with_suffix(".part")
            draft.write_text(text, encoding="utf-8")
            draft.replace(self._stem.with_suffix(suffix))
        if with_plot:
            plot([self.run], self._stem.with_suffix(".png"))
            self._plotted = monotonic()
