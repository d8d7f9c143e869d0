"""The blocks of `dispatch.views` as HTML or Markdown, for the web board and for saved reports.

Whatever a block holds is shown as text, and never becomes markup.
"""

from dispatch.rendering.html import html_report
from dispatch.rendering.markdown import markdown_report

__all__ = ["html_report", "markdown_report"]
