"""Renders a board as one HTML page, with its plots."""

from collections.abc import Mapping

from overt.analysis.report.pages import render_page
from overt.analysis.report.plots import plots
from overt.analysis.scoreboard.board import Board
from overt.analysis.scoreboard.formats import SIGNS, figures, legend, plain_text
from overt.analysis.scoreboard.listed import ListedRun
from overt.errors import some_of


def board_page(board: Board, title: str, links: Mapping[ListedRun, str]) -> str:
    """Render the page. `links` holds the address of each run's own report."""
    return render_page(
        "table.html",
        title=title,
        board=board,
        grid=board.grid(),
        links=links,
        sections=[(column, list(plots(board, column))) for column in board.columns],
        legend=legend(board),
        figures=figures,
        plain_text=plain_text,
        some_of=some_of,
        signs=SIGNS,
    )
