"""A comparison as a booktabs table."""

import re

from models.comparison import Comparison, Estimate, Row
from services.comparison.layout import Layout, estimate_of, value_of

SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-"},  # after \\, and in ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
}
# Beyond ASCII and the accented letters that every LaTeX font encoding has.
BEYOND_LATIN = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]+")
PREAMBLE = (
    "% Needs \\usepackage{booktabs}. XeLaTeX and LuaLaTeX set non-Latin text in your font;\n"
    "% pdfLaTeX prints its code points.\n"
    r"\providecommand{\metaboundtext}[2]{\ifdefined\Umathchar#1\else#2\fi}"
)


def escape(text: object) -> str:
    def guarded(match: re.Match[str]) -> str:
        points = "".join(f"[U+{ord(character):04X}]" for character in match[0])
        printable = match[0] if match[0].isprintable() else points
        return rf"\metaboundtext{{{printable}}}{{{points}}}"

    return BEYOND_LATIN.sub(guarded, str(text).translate(str.maketrans(SPECIAL)))


def _number(value: float) -> str:
    mantissa, _, exponent = f"{value:#.3g}".partition("e")
    return mantissa.rstrip(".") + (rf"\cdot 10^{{{int(exponent)}}}" if exponent else "")


def _with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "--"
    if estimate.low is None or estimate.high is None:
        return f"${_number(estimate.value)}$"
    ends = f"[{_number(estimate.low)}, {_number(estimate.high)}]"
    return rf"${_number(estimate.value)}$ {{\scriptsize${ends}$}}"


def _bound(row: Row, name: str) -> str:
    bound = row.bounds.get(name)
    return "--" if bound is None else f"${_number(bound.value)}{'{}^{*}' * bound.vacuous}$"


def _notes(comparison: Comparison, layout: Layout) -> list[str]:
    rows = comparison.rows
    notes = ["Brackets: 95% intervals." if any(row.intervals for row in rows) else ""]
    if any(row.uncertainty.across == "runs" for row in rows):
        notes.append("With one supersample they hold given that supersample.")
    if comparison.scope and layout.bounds:
        notes.append(f"Bounds are estimates in the {comparison.scope} scope.")
    notes = [escape(" ".join(notes))]
    if any(b.vacuous for row in rows for name, b in row.bounds.items() if name in layout.bounds):
        notes.append("$^{*}$Vacuous.")
    marked = dict.fromkeys(
        f"{row.experiment}: {'; '.join(row.marks)}." for row in rows if row.marks
    )
    return notes + [rf"$^\dagger${escape(text)}" for text in marked]


def latex_table(comparison: Comparison, layout: Layout) -> bytes:
    keys = list(dict.fromkeys(["experiment", "tasks", "samples", layout.x]))
    heads = [escape(name) for name in (*keys, "runs", "test risk", "gap", *layout.bounds)]
    lines = [f"% From metabound: {comparison.permalink}", PREAMBLE]
    lines += [
        rf"\begin{{tabular}}{{l{'r' * (len(heads) - 1)}}}",
        r"\toprule",
        " & ".join(heads) + r" \\",
    ]
    for title, rows in layout.groups.items():
        lines.append(r"\midrule")
        if title:
            lines.append(rf"\multicolumn{{{len(heads)}}}{{l}}{{\emph{{{escape(title)}}}}} \\")
        for row in rows:
            cells = [escape(value_of(row, key)) for key in keys]
            cells[0] = f"{{}}{cells[0]}" + r"$^\dagger$" * bool(row.marks)
            cells += [
                str(row.runs),
                *(_with_interval(estimate_of(row, n)) for n in ("test", "gap")),
            ]
            lines.append(" & ".join(cells + [_bound(row, name) for name in layout.bounds]) + r" \\")
    lines.append(r"\bottomrule")
    for note in filter(None, _notes(comparison, layout)):
        lines.append(
            rf"\multicolumn{{{len(heads)}}}{{p{{0.9\linewidth}}}}{{\footnotesize {note}}} \\"
        )
    return "\n".join([*lines, r"\end{tabular}", ""]).encode()
