"""A run's kernels as one HTML file that needs no server."""

import base64
from pathlib import Path

from jinja2 import Environment

from dispatch import BadInput, Run
from workers.kernels import plots
from workers.kernels.output_files import CHECKSUM, write_output_file
from workers.kernels.results.findings import Findings, best_first, plot_of, verdicts_in
from workers.kernels.results.view import archive_blocks, held_out_blocks, search_blocks, verdict_blocks

_SHOWN_CANDIDATES = 20
_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
h2 { margin-top: 3rem; border-top: 1px solid #ccc; padding-top: 1rem }
table { border-collapse: collapse } th, td { text-align: left; padding: .15rem 1rem .15rem 0; vertical-align: top }
img { max-width: 100% } pre { background: #f5f5f5; padding: .75rem; overflow: auto; max-height: 24rem }
.good { color: #16702f } .warning { color: #8a5a00 } .bad { color: #b3261e }
</style>
{% macro cell(value) -%}
{% if kind(value) == "Note" %}<span class="{{ value.tone }}">{{ value.text }}</span>
{%- elif value is not none %}{{ value }}{% endif %}
{%- endmacro %}
<h1>{{ title }}</h1>
{% for block in blocks %}
{% if kind(block) == "Note" %}
<p>{{ cell(block) }}</p>
{% elif kind(block) == "Facts" %}
<h2>{{ block.title }}</h2>
<table>{% for label, value in block.values.items() %}<tr><th>{{ label }}<td>{{ cell(value) }}{% endfor %}</table>
{% else %}
<h3>{{ block.title }}</h3>
{% if kind(block) == "Table" %}
<table>
<tr>{% for column in block.columns %}<th>{{ column }}{% endfor %}
{% for row in block.rows %}<tr>{% for value in row %}<td>{{ cell(value) }}{% endfor %}{% endfor %}
</table>
{% elif kind(block) == "Figure" %}
<img alt="{{ block.title }}" src="data:image/svg+xml;base64,{{ encoded(block.svg) }}">
{% else %}
<pre>{{ block.text }}</pre>
{% endif %}
{% endif %}
{% endfor %}
</html>
"""


def write_report(run: Run, findings: Findings, file: Path) -> None:
    """To a file named .svg, only the plot of the best candidate."""
    cards = findings.verdicts
    if findings.search:
        cards = [card for card in cards if card.role == f"{findings.search.role}.best"][-1:]
    cards = best_first(cards)
    if file.suffix.lower() == ".svg":
        if not (plot := next(filter(None, (plot_of(run, card) for card in cards)), None)):
            raise BadInput(f"{file}: there is nothing to plot, as no candidate was scored with a plot")
        content = plots.draw(plot)
    else:
        blocks = [
            *(search_blocks(findings.search) if findings.search else ()),
            *archive_blocks(findings.archive.entries()),
            *held_out_blocks([verdict for card in findings.cards for verdict in verdicts_in(card)]),
            *(block for card in cards[:_SHOWN_CANDIDATES] for block in verdict_blocks(run, card)),
        ]
        page = Environment(autoescape=True, trim_blocks=True).from_string(_PAGE)
        content = page.render(
            title=f"Kernels of {run.id}",
            blocks=blocks,
            kind=lambda value: type(value).__name__,
            encoded=lambda svg: base64.b64encode(svg.encode()).decode(),
        )
    write_output_file(file, f"{content}\n<!-- {CHECKSUM} -->\n")
