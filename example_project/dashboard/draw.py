"""Render the marts as one HTML file. Usage: draw.py FILE [OPTIONS FOR `mkgen show`]."""

import json
import math
import subprocess
import sys
from datetime import date
from html import escape
from pathlib import Path
from string import Template

WIDTH, HEIGHT = 480, 220
LEFT, TOP, BOTTOM = 52, 10, 196
MAX_MONTHS = 12


def read_rows(model, options):
    command = ["mkgen", "show", model, "--format", "json", *options]
    return json.loads(subprocess.check_output(command))


def format_pounds(amount):
    return f"{'-' if amount < 0 else ''}£{abs(amount):,.0f}"


def get_column(rows, name):
    return [float(row[name]) for row in rows]


def render_svg(title, elements):
    view_box = f"0 0 {WIDTH} {HEIGHT}"
    return f'<svg viewBox="{view_box}" role="img" aria-label="{title}">{"".join(elements)}</svg>'


def render_text(x, y, content, anchor):
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(content)}</text>'


def render_bar(x, y, width, height, css_class, tooltip):
    geometry = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {geometry} rx="2" class="{css_class}"><title>{escape(tooltip)}</title></rect>'


def render_axes(labels, values):
    """Return the grid's SVG elements, each label's x, and a function that maps an amount to y."""
    low, high = min([0, *values]), max([1, *values])
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5 >= high - low)
    first_tick, last_tick = math.floor(low / step), math.ceil(high / step)

    def compute_y(amount):
        return BOTTOM - (amount / step - first_tick) / (last_tick - first_tick) * (BOTTOM - TOP)

    elements = []
    for amount in (index * step for index in range(first_tick, last_tick + 1)):
        y = compute_y(amount)
        elements.append(f'<line x1="{LEFT}" x2="{WIDTH}" y1="{y:.1f}" y2="{y:.1f}"/>')
        elements.append(render_text(LEFT - 6, y + 4, format_pounds(amount), "end"))
    x_positions = [
        LEFT + (index + 0.5) * (WIDTH - LEFT) / len(labels) for index in range(len(labels))
    ]
    elements += [
        render_text(x, BOTTOM + 18, label, "middle")
        for x, label in zip(x_positions, labels, strict=True)
    ]
    return elements, x_positions, compute_y


def render_paired_bars(title, labels, left_amounts, right_amounts):
    elements, x_positions, compute_y = render_axes(labels, left_amounts + right_amounts)
    width = min(36, 150 / max(len(labels), 1))
    for css_class, offset, amounts in (
        ("income", -width - 1, left_amounts),
        ("spending", 1, right_amounts),
    ):
        for x, amount in zip(x_positions, amounts, strict=True):
            top, height = compute_y(max(amount, 0)), abs(compute_y(amount) - compute_y(0))
            elements.append(
                render_bar(x + offset, top, width, height, css_class, format_pounds(amount))
            )
    return render_svg(title, elements)


def render_area_chart(title, labels, amounts):
    elements, x_positions, compute_y = render_axes(labels, amounts)
    points = " ".join(
        f"{x:.1f},{compute_y(amount):.1f}" for x, amount in zip(x_positions, amounts, strict=True)
    )
    bottom_left = f"{x_positions[0]:.1f},{compute_y(0):.1f}"
    bottom_right = f"{x_positions[-1]:.1f},{compute_y(0):.1f}"
    elements.append(f'<polygon points="{bottom_left} {points} {bottom_right}"/>')
    return render_svg(title, [*elements, f'<polyline points="{points}"/>'])


def render_budget_chart(title, rows):
    categories = sorted(
        (float(row["spent"]), float(row["budget"] or 0), row["category"]) for row in rows
    )
    scale = (WIDTH - 140) / max([1, *(max(spent, budget) for spent, budget, _ in categories)])
    row_height, left, elements = min(42, HEIGHT / max(len(categories), 1)), 80, []
    for index, (spent, budget, category) in enumerate(reversed(categories)):
        center_y, budget_x = (index + 0.5) * row_height, left + budget * scale
        css_class = "over" if spent > budget else "spending"
        elements += [
            render_text(left - 8, center_y + 4, category, "end"),
            render_bar(
                left, center_y - 9, spent * scale, 18, css_class, f"budget {format_pounds(budget)}"
            ),
            f'<path class="budget" d="M{budget_x:.1f} {center_y - 13:.1f}v26"/>',
            render_text(
                left + max(spent, budget) * scale + 8, center_y + 4, format_pounds(spent), "start"
            ),
        ]
    return render_svg(title, elements)


def render_page(flow, spending, tax):
    months = [date.fromisoformat(row["month"]) for row in flow]
    labels = [f"{month:%b}" for month in months]
    quarter_starts = [date.fromisoformat(row["quarter"]) for row in tax]
    quarters = [f"Q{(start.month + 2) // 3} {start.year}" for start in quarter_starts]
    income, balance = get_column(flow, "income"), get_column(flow, "balance")
    tax_amounts = get_column(tax, "tax_to_set_aside")
    latest_spending = [row for row in spending if row["month"] == flow[-1]["month"]]
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        period=f"{months[0]:%B %Y} to {months[-1]:%B %Y}",
        month=f"{months[-1]:%B}",
        income=format_pounds(sum(income)),
        profit=format_pounds(sum(get_column(flow, "profit"))),
        balance=format_pounds(balance[-1]),
        tax=format_pounds(sum(tax_amounts)),
        flow_chart=render_paired_bars(
            "Income and spending", labels, income, get_column(flow, "spending")
        ),
        balance_chart=render_area_chart("Balance by month", labels, balance),
        budget_chart=render_budget_chart("Spending against budget", latest_spending),
        tax_chart=render_paired_bars(
            "Profit and tax", quarters, get_column(tax, "profit"), tax_amounts
        ),
    )


def main(path, *options):
    flow = read_rows("mart_monthly_cash_flow", options)[-MAX_MONTHS:]
    if not flow:
        sys.exit("mart_monthly_cash_flow has no rows to plot")
    html = render_page(
        flow, read_rows("mart_monthly_spending", options), read_rows("mart_quarterly_tax", options)
    )
    Path(path).write_text(html, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
