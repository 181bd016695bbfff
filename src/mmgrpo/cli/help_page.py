"""A command's --help page, with its flags under headings."""

import re
from typing import TYPE_CHECKING

from typer.core import TyperCommand

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter, Parameter

# The first column's width. A longer flag gets a line to itself.
FLAG_COLUMN = 26


def help_row(parameter: "Parameter", context: "Context") -> tuple[str, str] | None:
    """Returns a parameter's name and its help, without the Python type that Typer puts after an argument's name."""
    row = parameter.get_help_record(context)
    if row is None:
        return None
    name, meaning = row
    return re.sub(r" <.*>$", "", name), meaning


class CommandWithHeadings(TyperCommand):
    """Writes plain text, since Typer's own boxes cut the longer flags short in a terminal of 80 columns."""

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        """Writes the usage, the description, and a section for each heading."""
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual_heading = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or usual_heading
            row = help_row(parameter, ctx)
            if row:
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=FLAG_COLUMN)
