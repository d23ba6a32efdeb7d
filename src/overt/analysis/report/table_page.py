"""Renders a board as one HTML page, with its plots."""

from collections.abc import Mapping

from overt.analysis.report.pages import render_page
from overt.analysis.report.plots import plots
from overt.analysis.scoreboard.board import Board
from overt.analysis.scoreboard.formats import SIGNS, figures, legend
from overt.analysis.scoreboard.listed import ListedRun


def board_page(board: Board, title: str, links: Mapping[ListedRun, str] | None = None) -> str:
    """Render the page. `links` holds the address of each run's own report."""
    return render_page(
        "table.html",
        title=title,
        board=board,
        grid=board.grid(),
        links=links or {},
        sections=[(column, list(plots(board, column))) for column in board.columns],
        legend=legend(board),
        figures=figures,
        signs=SIGNS,
    )
