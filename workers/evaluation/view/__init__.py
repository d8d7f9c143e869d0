"""An evaluation on the web board."""

from workers.evaluation.view.results_page import view

__all__ = ["view"]
