"""Turns saved results into Markdown tables, and puts them on a page between its marker comments."""

import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from chart import chart
from machine import MIB

SIMULATED = "simulated"  # in place of each figure


def table(heads: list[str], lines: Iterable[list[str]], words: int) -> str:
    """The columns after the first `words` hold numbers. Empty if there are no lines."""
    rule = ["---"] * words + ["--:"] * (len(heads) - words)
    body = list(lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heads, rule, *body]) if body else ""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"


def medians(row: dict) -> dict[str, float]:
    ran = [each for each in row["contenders"] if each["seconds"] and not each["missing"]]
    return {each["label"]: statistics.median(each["seconds"]) for each in ran}


def headline_cells(line: dict, seconds: dict[str, float]) -> list[str]:
    def ratio(top: str, bottom: str, digits: int) -> str:
        if top not in line or bottom not in line:
            return "not measured"
        return f"{seconds[line[top]] / seconds[line[bottom]]:.{digits}f}x"

    time = f"{milliseconds(seconds[line['ours']])} ms" if "ours" in line else "failed"
    peer = ratio("peer", "ours", 2) + (f" ({line['peer']})" if "peer" in line else "")
    return [line["title"], time, ratio("ours", "floor", 2), peer, ratio("torch", "ours", 1)]


def time_cells(contender: dict) -> list[str]:
    seconds, disk, peak = contender["seconds"], contender["disk_bytes"], contender["peak"]
    return [
        milliseconds(statistics.median(seconds)),
        f"{milliseconds(min(seconds))} to {milliseconds(max(seconds))}",
        f"{peak / MIB:,.0f}" if peak >= 0 else "",
        f"{statistics.median(disk) / MIB:,.0f}" if disk else "",
    ]


class Report:
    """`results` is what bench.py saves, and `keys` selects its rows and gives their order."""

    def __init__(self, results: dict, keys: list[str]) -> None:
        self.results, self.simulated = results, results["simulated"]
        self.saved = {key: results["keys"].get(key, {"rows": [], "failure": "not run"}) for key in keys}
        self.rows = [row for saved in self.saved.values() for row in saved["rows"]]

    def machine(self) -> str:
        size = self.results["size"]
        lines = [f"{run['hardware']}; on {run['date']}. Versions: {run['software']}." for run in self.results["runs"]]
        lines += [f"**The files had {size:g} times their full size.**"] * (size != 1)
        return "\n\n".join(dict.fromkeys(lines))

    def headline(self) -> str:
        heads = ["load", "libmaploc", "its time against the floor", "its speed against the best peer"]
        lines = (headline_cells(line, medians(row)) for row in self.rows for line in row["headlines"])
        return table([*heads, "against `torch.load`"], lines, 1)

    def target_lines(self) -> Iterator[list[str]]:
        for key, saved in self.saved.items():
            if saved["failure"]:
                yield [f"`{key}`", "", saved["failure"], "", "**failed**"]
            for row in saved["rows"]:
                names = [f"`{key}`", row["title"]]
                for target in row["targets"]:
                    measured, verdict = target["measured"], target["verdict"]
                    if self.simulated and verdict != "not measured":
                        measured, verdict = SIMULATED, "not judged"
                    yield [*names, measured, target["wanted"], "**no**" if verdict == "no" else verdict]
                    names = ["", ""]
                for failed in (each for each in row["contenders"] if each["failed"]):
                    yield ["", "", failed["missing"], "", "**failed**"]

    def targets(self) -> str:
        return table(["row", "work", "measured", "target", "holds"], self.target_lines(), 5)

    def time_lines(self) -> Iterator[list[str]]:
        for row in self.rows:
            for position, each in enumerate(each for each in row["contenders"] if "figures" not in each):
                cells = [each["missing"], "", "", ""] if each["missing"] else time_cells(each)
                cells = [SIMULATED] * len(cells) if self.simulated and not each["missing"] else cells
                yield ["" if position else row["title"], each["label"], str(len(each["seconds"])), *cells]

    def times(self) -> str:
        heads = ["work", "contender", "runs", "median, ms", "fastest to slowest", "peak, MiB", "from the disk, MiB"]
        return table(heads, self.time_lines(), 2)

    def parts(self) -> dict[str, str]:
        return {part.__name__: part() for part in (self.machine, self.headline, self.targets, self.times)}

    def text(self) -> str:
        return "".join(f"{part}\n\n" for part in self.parts().values() if part)

    def write_page(self, page: Path) -> None:
        """Each part goes between <!-- NAME --> and <!-- end -->, and the chart beside the page."""
        parts = self.parts()
        if row := next((row for row in self.rows if row["headlines"] and medians(row)), None):
            picture = page.with_suffix(".svg")
            picture.write_text(chart(row["title"], medians(row)), encoding="utf-8")
            parts["headline"] += f"\n\n![The median seconds of each contender for {row['title']}]({picture.name})"

        def fill(found: re.Match) -> str:
            return f"<!-- {found[1]} -->\n\n{parts[found[1]]}\n\n<!-- end -->"

        text, count = re.subn(rf"(?s)<!-- ({'|'.join(parts)}) -->.*?<!-- end -->", fill, page.read_text("utf-8"))
        if count != len(parts):
            raise SystemExit(f"{page} needs one <!-- NAME --> with its <!-- end --> for each of: {', '.join(parts)}")
        page.write_text(text, encoding="utf-8")
