import csv
import re
import shlex
import shutil
from pathlib import Path

from tailrank.cli.sample import generate_world

DOCS = Path(__file__).parent.parent / "docs"


def test_the_tutorial_runs_and_finds_what_its_sample_lacks(tailrank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DOCS / "company.csv", tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        assert (program, tailrank(*arguments)[0]) == ("tailrank", 0)
    assert {path.name for path in tmp_path.glob("*.html")} == {
        "accuracy.html",
        "missing.html",
        "doubtful.html",
    }
    with Path("missing.csv").open(encoding="utf-8") as file:
        found = [(row["head"], row["relation"], row["tail"]) for row in csv.DictReader(file)]
    assert len(set(found[:20]) & set(generate_world(1))) >= 10
