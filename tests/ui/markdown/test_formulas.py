import pytest

from ui.markdown.parse import parse_blocks, to_lines

DISPLAY = "\\[\n\\begin{aligned} a &= 1 \\\\[2pt]\n- b &= 2 \\end{aligned}\n\\]"


def formulas(source):
    lines = to_lines(parse_blocks(source))
    return [span.text for line in lines for span in getattr(line, "spans", ()) if span.is_formula]


def test_prices_stay_text_and_every_delimiter_is_a_formula():
    source = r"Tea is $3, cake is $4, so \(t+c=7\) and $x_1^2$ holds; owed: $\$7$." + "\n" + DISPLAY
    assert formulas(source) == [r"\(t+c=7\)", "$x_1^2$", r"$\$7$", DISPLAY]
    prose, display = to_lines(parse_blocks(source))
    assert prose.spans[0].text == "Tea is $3, cake is $4, so "
    assert display.is_centred


@pytest.mark.parametrize(
    "source",
    [
        "from $5-$10, or $20/$30",
        "costs $5 and `$x$` or `a$`",
        "```sh\necho $a$ \\(b\\)\n```",
        "set $HOME/$USER or $A:${B}",
        "US$5 and 5$ or 6$.",
        r"\$5 and \$x\$",
        "$$\nnever closed",
    ],
)
def test_other_dollars_are_left_alone(source):
    assert formulas(source) == []


def test_an_unclosed_formula_ends_at_the_blank_line():
    assert to_lines(parse_blocks("$$\nx\n\n# Title"))[-1].heading == 1
