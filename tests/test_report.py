"""The review page, in a real browser."""

import shutil

import pytest
from helpers import write_rows
from playwright.sync_api import sync_playwright

HOSTILE = '</script><img src=x onerror="document.title=1"> $title & <b>co</b>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def column(page, table, heading):
    place = page.locator(f"#{table} th").all_text_contents().index(heading)
    return page.locator(f"#{table} tbody td:nth-child({place + 1})").all_text_contents()


@pytest.mark.parametrize("command", ["discover", "audit", "evaluate"])
def test_the_page_sorts_filters_draws_and_keeps_names_as_text(
    tailrank, browser, model, graph, graph_rows, hidden, tmp_path, command
):
    people = {head for head, relation, _ in graph_rows if relation == "works_at"}
    labels = write_rows(
        tmp_path / "labels.tsv", [("works_at", HOSTILE), *((name, f"{name} {HOSTILE}") for name in people)]
    )
    held_out = write_rows(tmp_path / "hidden.tsv", [*hidden, ("Nobody", "pays", "Spoon")])
    options = {
        "discover": ["--top", 150],
        "audit": ["--top", 150, "--held-out", held_out],
        "evaluate": ["--queries", held_out],
    }
    assert (
        tailrank(
            command,
            model,
            "--graph",
            graph,
            "--labels",
            labels,
            "--report",
            tmp_path / "page.html",
            *options[command],
        )[0]
        == 0
    )

    page, troubles, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "page.html").as_uri())
    if command != "evaluate":
        assert len(column(page, "facts", "head")) == 100
        page.click("#more")
    heads = column(page, "facts", "head")
    assert len(heads) == (len(hidden) + 1 if command == "evaluate" else 150)
    assert any(head.endswith(HOSTILE) for head in heads)
    assert HOSTILE in column(page, "relations", "relation")
    assert page.locator("#facts svg.paths line").count() > 50
    assert page.locator("#calibration circle").count() > 5

    heading = "tail rank" if command == "evaluate" else "score"
    page.click(f"#facts th >> text='{heading}'")
    values = [float(text.replace(",", "")) for text in column(page, "facts", heading) if text]
    assert values == sorted(values)
    page.fill("#filter", " ".join(heads[0].upper().split()[:2]))
    assert heads[0] in column(page, "facts", "head")
    assert len(column(page, "facts", "head")) < len(heads) / 2
    page.fill("#filter", "")
    relation = column(page, "facts", "relation")[0]
    page.select_option("#relation", relation)
    assert set(column(page, "facts", "relation")) == {relation}
    assert (page.locator("img, b").count(), troubles, len(requests)) == (0, [], 1)
