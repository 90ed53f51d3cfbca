"""The tables for a paper. They need `\\usepackage{booktabs}`."""

from scaler.report import sentences
from scaler.report.sections import Report, Section
from scaler.report.tables import Table, split_table, throughput_table
from scaler.report.wording import spelled

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
    }
)


def to_latex(report: Report) -> str:
    floats = []
    for section in report.sections:
        table = throughput_table(section, section.rows, brief=True)
        floats.append(_float(table, _caption(section)))
        if split := split_table(section):
            floats.append(_float(split, f"{section.title}. {sentences.SPLIT_CAPTION}."))
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *floats]) + "\n"


def _caption(section: Section) -> str:
    shared = ", ".join(f"{spelled(k)}={spelled(v)}" for k, v in section.headline_settings.items())
    heading = f"{section.title} on {section.hardware}" + f" ({shared})" * bool(shared)
    remarks = [
        sentences.warning(section),
        *sentences.legend(section),
        *sentences.flag_legend(section),
    ]
    return " ".join([f"{heading}.", *filter(None, remarks)])


def _float(table: Table, caption: str) -> str:
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption.translate(_ESCAPES)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _line([column.heading for column in table.columns]),
        r"\midrule",
        *(_line([cell.text for cell in cells]) for cells in table.lines),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _line(texts: list[str]) -> str:
    return " & ".join(text.translate(_ESCAPES) for text in texts) + r" \\"
