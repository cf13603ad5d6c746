import pytest

from nanochain.text.figures import HeldFigures, figures_in, stated_scales


def holds(text, written):
    [figure] = figures_in(written)
    assert figure.text == written
    return bool(HeldFigures(text, stated_scales(text)).match(figure))


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("(in thousands) Sales | $1,469,502", "1,469.5 million"),
        ("(in thousands) Sales | $1,469,502", "$1.47 billion"),
        ("Sales | 1,577 | (1,373)", "-$1,373M"),
        ("Sales were $2.5 billion", "2,500,000,000"),
        ("Gesamt: 1.200,50 €", "1,200.5"),
        ("Total: 1,200.50", "1 200,50 €"),
        ("CHF 1'200", "1200"),
        ("₹12,50,000", "12.5 lakh"),
        ("売上は3,500万円", "35 million"),
        ("بلغت ٣٥٫٥٪", "35.5%"),
        ("Sales 197 996", "996"),
        ("share | 0.0587", "5.9%"),
        ("count | 1174", "1,200"),
        ("covered for five years", "5"),
        ("within twenty-one days", "21"),
        ("signed on May 20, 2014", "2014-05-20"),
        ("am 31.01.2026", "2026"),
        ("fell by 5%", "-5%"),
    ],
)
def test_rounding_scale_and_separators_are_allowed_for(text, written):
    assert holds(text, written)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("(in thousands) Sales | $1,469,502", "1,469.5 billion"),
        ("(in thousands) Sales | $1,469,502", "1,496.5 million"),
        ("Sales were $2.5 billion", "$2.5 million"),
        ("It costs £483", "£480"),
        ("It costs £1,790", "£999,999"),
        ("in 2022", "2020"),
        ("in 2022", "$2.0 billion"),
        ("within 45 days", "5"),
        ("for six months", "6.0%"),
        ("a change of -5%", "+5%"),
        ("signed on May 20, 2014", "2014-05-21"),
    ],
)
def test_another_figure_is_not_held(text, written):
    assert not holds(text, written)
