import struct
from email.message import EmailMessage

import pytest
from compressed_rtf import compress

from nanochain import NanochainWarning, load_documents
from tests.readers.compound_files import compound_file
from tests.readers.office_samples import picture, zipped

pytestmark = pytest.mark.usefixtures("in_process")

HEADERS = "Subject: Café\nFrom: Sales <sales@example.com>\nTo: Shop <shop@example.com>"
WRAPPED_HTML = rb"""{\rtf1\ansi\ansicpg1252\fromhtml1{\fonttbl{\f0 Arial;}{\f1\fcharset204 Arial;}}
{\*\htmltag64 <p>}\htmlrtf{\f1\htmlrtf0 \'d6\'e5\'ed\'e0 \htmlrtf}\htmlrtf0
{\*\htmltag84 <s>}\'a330{\*\htmltag92 </s>}60 {\*\htmltag84 &amp;}\htmlrtf &\htmlrtf0  tax}"""


@pytest.fixture
def texts_of(write):
    """The text of each document in a file, by its source."""
    return lambda name, data: {each.source: each.text for each in load_documents(write(name, data), ocr=False)}


def mail(body="Prices attached.", **settings):
    message = EmailMessage()
    for line in HEADERS.splitlines():
        name, _, value = line.partition(": ")
        message[name] = value
    message.set_content(body, **settings)
    return message


def test_attachments_are_documents_cited_by_their_path(texts_of):
    message = mail()
    message.add_attachment(zipped({"2024/prices.txt": "A bell is 4."}), "application", "zip", filename="old.zip")
    message.add_attachment("First", filename="note.txt")
    message.add_attachment("Second", filename="note.txt")
    forwarded = mail("Is it in stock?")
    forwarded.add_attachment("Two bells", filename="order.txt")
    message.add_attachment(forwarded)
    assert texts_of("a.eml", bytes(message)) == {
        "a.eml": f"{HEADERS}\n\nPrices attached.",
        "a.eml/old.zip/2024/prices.txt": "A bell is 4.",
        "a.eml/note.txt": "First\n",
        "a.eml/note (2).txt": "Second\n",
        "a.eml/attachment.eml": f"{HEADERS}\n\nIs it in stock?",
        "a.eml/attachment.eml/order.txt": "Two bells\n",
    }


def test_only_the_richest_body_is_read_and_its_logo_is_passed_over(texts_of, recwarn):
    message = mail("Pay in 3060 days")
    message.add_alternative("<p>Pay in <s>30</s>60 days", subtype="html")
    message.get_payload()[1].add_related(picture().getvalue(), "image", "png", cid="<logo>")
    assert texts_of("a.eml", bytes(message)) == {"a.eml": f"{HEADERS}\n\nPay in ~~30~~60 days"}
    assert not recwarn.list


def test_a_bad_attachment_costs_only_itself(texts_of):
    message = mail()
    message.add_attachment(b"PK broken", "application", "octet-stream", filename="b.docx")
    with pytest.warns(NanochainWarning, match=r"a\.eml/b\.docx"):
        assert list(texts_of("a.eml", bytes(message))) == ["a.eml"]


@pytest.mark.parametrize(
    "data",
    [
        bytes(mail("Le café est à £45", charset="iso-8859-1", cte="quoted-printable")),
        bytes(mail("Le café est à £45", cte="base64")).replace(b"\n", b"\r\n"),
        bytes(mail("Le café est à £45", cte="8bit")).replace(b'"utf-8"', b'"iso-8859-1"'),
        bytes(mail("Le café est à £45", cte="8bit")).replace(b'"utf-8"', b'"no-such"'),
        b"\xef\xbb\xbf" + bytes(mail("Le café est à £45")),
    ],
    ids=["Latin-1", "CRLF", "a wrong charset", "an unknown charset", "a byte-order mark"],
)
def test_a_mail_however_it_is_saved(text_of, data):
    assert text_of("a.eml", data) == f"{HEADERS}\n\nLe café est à £45"


def test_a_saved_web_page(text_of):
    assert text_of("a.mht", bytes(mail("<h1>Hours</h1>", subtype="html"))) == "# Hours"


def folder(header_size, properties):
    """An Outlook folder. A property's key is its number and its type."""
    streams = {"__properties_version1.0": bytes(header_size)}
    for key, value in properties.items():
        if isinstance(value, int):
            streams["__properties_version1.0"] += struct.pack("<I4xQ", key, value)
        elif isinstance(value, str):
            streams[f"__substg1.0_{key:08X}"] = value.encode("utf-16-le")
        else:
            streams[f"__substg1.0_{key:08X}"] = value
    return streams


def outlook_mail(properties, attachments=(), header_size=32):
    sender = {0x0037001F: "Café", 0x0C1A001F: "Sales", 0x5D01001F: "sales@example.com"}
    streams = folder(header_size, sender | properties)
    streams["__recip_version1.0_#00000000"] = folder(8, {0x3001001F: "Shop", 0x39FE001F: "shop@example.com"})
    for number, attachment in enumerate(attachments):
        streams[f"__attach_version1.0_#{number:08X}"] = folder(8, attachment)
    return streams


def test_outlook_mail_with_a_file_and_another_mail(texts_of):
    forwarded = outlook_mail({0x1000001F: "Is it in stock?"}, header_size=24)
    attachments = [{0x3707001F: "b.txt", 0x37010102: b"A bell is 4."}, {0x3001001F: "Order", 0x3701000D: forwarded}]
    message = outlook_mail({0x1000001F: "Prices attached.", 0x00390040: 133_590_276_000_000_000}, attachments)
    assert texts_of("a.msg", compound_file(message)) == {
        "a.msg": f"{HEADERS}\nDate: Wed, 01 May 2024 09:00:00 +0000\n\nPrices attached.",
        "a.msg/b.txt": "A bell is 4.",
        "a.msg/Order.eml": f"{HEADERS}\n\nIs it in stock?",
    }


@pytest.mark.parametrize(
    ("properties", "body"),
    [
        ({0x1000001E: "Цена".encode("cp1251"), 0x3FFD0003: 1251}, "Цена"),
        ({0x1000001F: "106", 0x10130102: b"\xa310<sup>6</sup>", 0x3FDE0003: 28591}, "£10^6"),
        ({0x1000001F: "3060", 0x10090102: compress(rb"{\rtf1{\strike 30}60}")}, "~~30~~60"),
        ({0x1000001F: "3060", 0x10090102: compress(WRAPPED_HTML)}, "Цена ~~£30~~60 & tax"),
    ],
    ids=["a code page", "HTML", "RTF", "HTML in RTF"],
)
def test_outlook_bodies(text_of, properties, body):
    assert text_of("a.msg", compound_file(outlook_mail(properties))) == f"{HEADERS}\n\n{body}"


def test_a_damaged_rich_body_leaves_the_plain_one(text_of):
    with pytest.warns(NanochainWarning, match=r"formatted body of a\.msg is damaged"):
        text = text_of("a.msg", compound_file(outlook_mail({0x1000001F: "Plain", 0x10090102: b"LZFu"})))
    assert text == f"{HEADERS}\n\nPlain"


def test_an_attachment_is_read_in_the_charset_that_it_declares(texts_of):
    message = mail()
    message.add_attachment("Helmet £45", charset="cp1252", filename="prices.txt")
    message.add_attachment("Kask Ł45", charset="cp1250", filename="Prices v1.2")
    texts = texts_of("a.eml", bytes(message))
    assert texts["a.eml/prices.txt"].strip() == "Helmet £45"
    assert texts["a.eml/Prices v1.2.txt"].strip() == "Kask Ł45"


def test_a_figure_that_the_sender_wrapped_is_joined(texts_of):
    message = b"Content-Type: text/plain; format=flowed; delsp=yes\r\n\r\nPay 10 \r\n00\r\n-- \r\nAnn"
    assert texts_of("a.eml", message) == {"a.eml": "Pay 1000\n-- \nAnn"}


def test_the_report_in_a_returned_mail_is_read(texts_of):
    report = "--b\nContent-Type: message/delivery-status\n\nAction: failed\n--b--"
    texts = texts_of("a.eml", f"Subject: Returned\nContent-Type: multipart/report; boundary=b\n\n{report}")
    assert texts["a.eml/attachment.txt"].strip() == "Action: failed"


def test_quoted_words_do_not_read_as_the_senders(text_of):
    body = "<p>No, 35.<blockquote><p>We offer 40.</p><blockquote>Is 30 all right?</blockquote></blockquote><p>Final."
    text = text_of("a.eml", f"Subject: Offer\nContent-Type: text/html\n\n{body}")
    assert text == "Subject: Offer\n\nNo, 35.\n\n> We offer 40.\n\n>> Is 30 all right?\n\nFinal."
