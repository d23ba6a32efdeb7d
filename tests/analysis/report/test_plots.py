"""A sweep's page, read back from its SVG as a reader would: by the ticks and the grid lines."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from overt.run_record import ModelRecord
from overt.runs.pages import write_report
from tests.support.browsers import browser, visit  # noqa: F401
from tests.support.stored_runs import record_of, samples_of, stored_run, write_run


@pytest.fixture
def page(tmp_path, overt_cli):
    """The plots by their title, for cells given as (varied values, outcomes)."""

    def write(*cells):
        listed = []
        for number, (varied, outcomes) in enumerate(cells):
            settings = {name: value for name, value in varied.items() if name != "model"}
            model = {"model": ModelRecord(name=varied.get("model", "m"))}
            stored_run(tmp_path / f"c{number}", outcomes, run=model, **settings)
            listed.append({"folder": f"c{number}", "varied": varied, "fixed": {}})
        (tmp_path / "sweep.json").write_text(json.dumps({"cells": listed}))
        assert overt_cli("report", tmp_path).code == 0
        text = (tmp_path / "report.html").read_text()
        found = map(
            ElementTree.fromstring, re.findall(r"(?s)<svg viewBox=\"0 0 340.*?</svg>", text)
        )
        return {svg.get("aria-label").partition(",")[0]: svg for svg in found}

    return write


def ticks(svg):
    return [each.text for each in svg.findall("text[@class='tick']")]


def read(svg, scale=float):
    """Each series as its points' (quantity, percent)."""

    def axis(texts, name, value):
        places = [float(each.get(name)) for each in texts]
        return np.poly1d(np.polyfit(places, [value(each.text) for each in texts], 1))

    x = axis(svg.findall("text[@class='tick']"), "x", lambda t: scale(float(t.replace(",", ""))))
    y = axis(svg.findall("text[@dy]"), "y", lambda t: float(t[:-1]))
    return np.array(
        [
            [(x(float(c.get("cx"))), y(float(c.get("cy")))) for c in series.iter("circle")]
            for series in svg.iter("g")
        ]
    )


def close_to(values):
    return pytest.approx(np.array(values), rel=0.005, abs=0.1)


def test_scores_are_plotted_against_the_checkpoint_the_setting_and_the_tokens(page):
    plots = page(
        ({"model": "/ck/step-1000", "temperature": 0.2}, "pppf"),
        ({"model": "/ck/step-1000", "temperature": 0.8}, "ppll"),
        ({"model": "/ck/step-200", "temperature": 0.2}, "pffl"),
        ({"model": "/ck/step-200", "temperature": 0.8}, "llll"),
    )
    by_step, by_temperature, by_tokens = map(read, plots.values())
    assert list(plots) == [
        f"toy pass@1 against {x}" for x in ("model", "temperature", "tokens spent")
    ]
    assert by_step == close_to([[(200, 25), (1000, 75)], [(200, 0), (1000, 50)]])
    assert by_temperature * (100, 1) == close_to([[(20, 25), (80, 0)], [(20, 75), (80, 50)]])
    # A sample has 8 tokens, or 256 if it ran out.
    assert by_tokens == close_to([[(70, 25), (256, 0)], [(8, 75), (132, 50)]])


def test_pass_at_k_spends_the_tokens_of_k_samples(page):
    plots = page(
        *(({"temperature": t}, [each * 12, "f" * 12]) for t, each in ((0.2, "p"), (1, "l")))
    )
    assert read(plots["toy pass@10 against tokens spent"]) == pytest.approx(
        np.array([[(80, 50)], [(1320, 0)]]), abs=0.5
    )


def test_doubling_budgets_get_a_logarithmic_axis(page):
    plots = page(*(({"max_new_tokens": 2**n}, "pf") for n in (6, 8, 10, 12)))
    svg = plots["toy pass@1 against max_new_tokens"]
    assert read(svg, np.log2) == close_to([[(n, 50) for n in (6, 8, 10, 12)]])
    assert "log scale" in "".join(svg.itertext())


def test_names_are_ticks_that_stay_text_and_no_line_joins_them(page):
    names = ["<b>&", "coder-1.5B", "coder-7B"]
    svg = page(*(({"model": name}, "pp") for name in names))["toy pass@1 against model"]
    assert (ticks(svg), svg.find("g/polyline")) == (names, None)


def test_a_crowded_plot_says_what_it_leaves_out(page, tmp_path):
    plots = page(*(({"seed": s, "top_p": p}, "f") for s in range(10) for p in (0.5, 0.9)))
    assert len(read(plots["toy pass@1 against top_p"])) == 8
    assert "2 lines with lower scores not drawn" in (tmp_path / "report.html").read_text()
    assert len(read(plots["toy pass@1 against tokens spent"])[0]) == 20


def priced(path, outcomes, cost, **settings):
    """A run with its report, whose every reply cost `cost`."""
    completions, verdicts = samples_of(outcomes)
    record = record_of([f"toy/{n}" for n in range(len(outcomes))], 1, **settings)
    replies = [replace(reply, cost=cost) for reply in completions]
    write_report(write_run(path, record, replies, verdicts))


def figures(overt_cli, folder):
    """Each plot of the folder's table, by its quantity."""
    text = overt_cli("table", folder, "--format", "html").out
    found = map(ElementTree.fromstring, re.findall(r"(?s)<figure.*?</figure>", text))
    return {figure.findtext("h3").removeprefix("Against "): figure for figure in found}


@pytest.mark.parametrize(("dear", "scale"), [(0.004, float), (0.5, np.log10)])
def test_scores_are_plotted_against_the_costs_that_are_known(overt_cli, tmp_path, dear, scale):
    priced(tmp_path / "cheap", "pfff", 0.001), priced(tmp_path / "dear", "pppf", dear)
    priced(tmp_path / "a-local", "pppp", None)
    figure = figures(overt_cli, tmp_path)["cost"]
    expected = np.array([[(scale(0.001), 25)], [(scale(dear), 75)]])
    svg = figure.find("svg")
    svg.remove(svg.find("g"))  # The empty series of a-local, which keeps its colour.
    assert read(svg, scale) == pytest.approx(expected, rel=0.01)
    caption = [each.text for each in figure.find("figcaption")]
    assert caption == ["cheap", "dear", "Not known, so not drawn: a-local"]
    assert [each.get("class") for each in figure.iter("span")] == ["s1", "s2"]


def test_an_unranked_score_stands_apart_and_legends_name_the_runs(overt_cli, tmp_path):
    for name, outcomes, top_p in (("a", "pfff", 0.2), ("b", "ppff", 0.5), ("easy", "p", 0.9)):
        priced(tmp_path / name, outcomes, None, top_p=top_p)
    plots = figures(overt_cli, tmp_path)
    assert len(plots["top_p"].find(".//polyline").get("points").split()) == 2
    assert plots["top_p"].findtext("figcaption/span") == "a, b, easy"
    assert [name.text for name in plots["tokens spent"].iter("span")] == ["a", "b", "easy"]
    for figure in plots.values():
        [hollow] = figure.findall(".//circle[@class='unranked']/title")
        assert hollow.text.startswith("easy: 100.0%")
        assert figure.findtext("figcaption/small").endswith("not ranked: easy")


def test_points_too_many_for_colours_are_numbered(overt_cli, tmp_path):
    for n in range(9):
        priced(tmp_path / f"r{n}", "pf", 9 - n)
    figure = figures(overt_cli, tmp_path)["cost"]
    assert [key.text for key in figure.iter("small")] == [f"{n}: r{9 - n}" for n in range(1, 10)]


@pytest.mark.slow
def test_scores_and_points_lead_to_their_runs_from_anywhere(overt_cli, tmp_path, visit):  # noqa: F811
    cells = [{"folder": f"seed={n}", "varied": {"seed": n}, "fixed": {}} for n in (1, 2)]
    sweep = tmp_path / "my #1 sweep"
    priced(sweep / "seed=1", "pf", None, seed=1), priced(sweep / "seed=2", "pp", None, seed=2)
    (sweep / "sweep.json").write_text(json.dumps({"cells": cells}))
    (tmp_path / "site").mkdir()
    for command, link, text in (("report", "td a", "100.0"), ("table", "a circle", "seed=2")):
        path = tmp_path / "site" / f"{command}.html"
        assert overt_cli(command, sweep, "--output", path).code == 0
        page = visit(path)
        style = "getComputedStyle(document.querySelector('td a')).textDecorationLine"
        assert page.value(style) == "underline"
        page.click(link, text)
        page.expect("decodeURIComponent(location.pathname)", str(sweep / "seed=2/report.html"))
