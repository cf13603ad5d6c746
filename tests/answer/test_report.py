import base64
import json
from io import BytesIO

import lxml.html
import pytest
from PIL import Image

import nanochain as nc
from nanochain.answer.extraction import type_from_fields
from nanochain.testing import FakeModel
from tests.readers.pdfs import make_pdf, saved

HOSTILE = """</div></pre></title><script>alert(1)</script><img src=x onerror="alert(1)"> ![a](http://a.test/b.png)"""


@pytest.fixture
def lease(tmp_path):
    (tmp_path / "lease.pdf").write_bytes(saved(make_pdf("Cover of the lease", "The rent is 90 pounds a week.")))
    return tmp_path / "lease.pdf"


def has_highlight(image):
    picture = Image.open(BytesIO(base64.b64decode(image.get("src").removeprefix("data:image/png;base64,"))))
    return any(red > 200 > blue for _, (red, _, blue) in picture.convert("RGB").getcolors(1 << 24))


def test_a_saved_answer_holds_its_quotes_and_its_highlighted_page(lease, tmp_path):
    answer = nc.ask("What is the rent?", lease, model=FakeModel(["It is **90 pounds** [1], or £4,680 a year."]))
    page = lxml.html.parse(answer.save(tmp_path / "out" / "answer.html")).getroot()
    assert [each.text_content() for each in page.xpath("//h1 | //strong | //blockquote")] == [
        "What is the rent?",
        "90 pounds",
        "The rent is 90 pounds a week.",
    ]
    assert page.find_class("nc-unverified")[0].text == "£4,680"
    [image] = page.xpath("//details/img")
    assert has_highlight(image)

    lease.write_bytes(b"changed")
    assert "has changed" in answer._repr_html_()


def test_each_cell_of_a_saved_table_opens_its_highlighted_page(lease, tmp_path):
    model = FakeModel([json.dumps({"rent": {"value": 90, "quote": "rent is 90 pounds"}})])
    table = nc.extract(lease, type_from_fields(["rent"]), model=model)
    page = lxml.html.parse(table.save(tmp_path / "table.html")).getroot()
    [button] = page.xpath("//td/button")
    assert button.text == "page 2"
    assert has_highlight(page.get_element_by_id(button.get("popovertarget")).find("img"))


def test_the_text_of_documents_and_models_stays_text(tmp_path):
    passage = nc.Passage(HOSTILE, HOSTILE, quotes=[HOSTILE, f"a | {HOSTILE}", f"b | {HOSTILE}"], heading=HOSTILE)
    text = f"{HOSTILE} [1] `{HOSTILE}` __init__.py [b](javascript:alert(1))\n\n```{HOSTILE}\n{HOSTILE}\n```"
    answer = nc.Answer(text, [passage], notices=[HOSTILE], unverified=[HOSTILE], question=HOSTILE)
    rows = [nc.answer.Row(HOSTILE, {HOSTILE: [HOSTILE]}, {HOSTILE: passage}), nc.answer.Row(HOSTILE, error=HOSTILE)]
    for result in (answer, nc.answer.Table(rows, [HOSTILE], [HOSTILE])):
        page = lxml.html.parse(result.save(tmp_path / "page.html")).getroot()
        assert not page.xpath("//script | //img | //*[@onerror] | //a[not(starts-with(@href, '#'))]")
        assert HOSTILE in page.body.text_content()
    assert "__init__.py" in answer._repr_html_()
