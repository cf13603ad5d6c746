import base64
import mailbox
import struct
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest
from compressed_rtf import compress

from nanochain import InputError, NanochainWarning, load_documents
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
        bytes(mail("Le café est à £45")).replace(b"\n", b"\r"),
    ],
    ids=["Latin-1", "CRLF", "a wrong charset", "an unknown charset", "a byte-order mark", "CR"],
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


def test_a_padded_soft_line_break(text_of):
    assert text_of("a.eml", b"Content-Transfer-Encoding: quoted-printable\r\n\r\nPay 10= \r\n00") == "Pay 1000"


def test_the_report_in_a_returned_mail_is_read(texts_of):
    report = "--b\nContent-Type: message/delivery-status\n\nAction: failed\n--b--"
    texts = texts_of("a.eml", f"Subject: Returned\nContent-Type: multipart/report; boundary=b\n\n{report}")
    assert texts["a.eml/attachment.txt"].strip() == "Action: failed"


def test_quoted_words_do_not_read_as_the_senders(text_of):
    body = "<p>No, 35.<blockquote><p>We offer 40.</p><blockquote>Is 30 all right?</blockquote></blockquote><p>Final."
    text = text_of("a.eml", f"Subject: Offer\nContent-Type: text/html\n\n{body}")
    assert text == "Subject: Offer\n\nNo, 35.\n\n> We offer 40.\n\n>> Is 30 all right?\n\nFinal."


@pytest.mark.parametrize(
    "html", ["<html><body>&zwnj;</body></html>", "<title>Offer</title><img src=cid:1 alt='Our [new] offer'>"]
)
def test_html_without_words_leaves_the_plain_body(text_of, html):
    message = mail("Bells are 4.")
    message.add_alternative(html, subtype="html")
    assert text_of("a.eml", bytes(message)) == f"{HEADERS}\n\nBells are 4."


def test_a_mail_that_is_attached_in_base64(texts_of):
    message = mail()
    message.add_attachment(bytes(mail("Two bells")), "message", "rfc822", cte="base64")
    assert texts_of("a.eml", bytes(message))["a.eml/attachment.eml"] == f"{HEADERS}\n\nTwo bells"


@pytest.mark.parametrize("before", [b"Subject:", b"From:", b"Content-Type:", b"Content-Transfer", b"\nVHdv"])
@pytest.mark.parametrize("in_part", [False, True])
@pytest.mark.parametrize("stray", ["scanned for viruses", "scanned"])
def test_a_stray_header_line_costs_nothing(text_of, before, in_part, stray):
    message = mail("Two bells", cte="base64")
    if in_part:
        message.make_mixed()
    start, _, rest = bytes(message).rpartition(before)
    text = text_of("a.eml", start + f"{stray}\n".encode() + before + rest)
    assert text.replace(f" {stray}", "") == f"{HEADERS}\n\nTwo bells"


def encoded(text, codec, label):
    return f"=?{label}?B?{base64.b64encode(text.encode(codec)).decode()}?=".encode()


@pytest.mark.parametrize(
    ("header", "subject"),
    [
        (encoded("朱镕基", "gbk", "gb2312"), "朱镕基"),
        (encoded("联通", "gbk", "gb2312"), "联通"),
        (b"Re: " + encoded("①髙島屋", "cp932", "Shift_JIS"), "Re: ①髙島屋"),
        (encoded("똠방각하", "cp949", "ks_c_5601-1987"), "똠방각하"),
        (b"=?iso-8859-1?Q?=805?=\n =?utf-8?Q?_caf=C3?= =?utf-8?Q?=A9?= now", "€5 café now"),
        ("Счёт".encode("cp1251"), "Счёт"),
        ("Счёт 請求".encode(), "Счёт 請求"),
        (b"=?utf-8?Q?Hi=0AFrom:_the_boss?=", "Hi From: the boss"),
    ],
)
def test_subjects(write, header, subject):
    data = b"Subject: " + header + b"\nContent-Type: text/plain; charset=windows-1251\n\nBody"
    [document] = load_documents(write("a.eml", data))
    assert (document.title, document.text) == (subject, f"Subject: {subject}\n\nBody")


def test_the_date_sender_and_recipients_are_data(write):
    data = (
        "From: =?utf-8?Q?M=C3=BCller=2C_Bo?= <bo@example.com>\nDate: Wed, 1 May 2024 23:30:00 -0400\n"
        'To: "Lee, Ann" <ann@example.com>; cy@example.com\nCc: undisclosed-recipients:;\nBcc: di@example.com\n\nHello'
    )
    [document] = load_documents(write("a.eml", data))
    assert document.mail.date.isoformat() == "2024-05-01T23:30:00-04:00"
    assert document.mail[1:] == ("Müller, Bo <bo@example.com>", ("Lee, Ann <ann@example.com>", "cy@example.com"))
    [undated] = load_documents(write("b.eml", "From: bo@example.com\nDate: soon\n\nHello"))
    assert undated.mail == (None, "bo@example.com", ())


def test_a_mailbox_has_a_document_for_each_mail(tmp_path):
    second = mail("From here on,\n\nFrom Monday, bells are 5.")
    second.add_attachment("Two bells", filename="order.txt")
    box = mailbox.mbox(tmp_path / "inbox.mbox")
    box.add(mail("Bells are 4."))
    box.add(b"X-Mozilla-Status: 0009\nSubject: Deleted\n\nGone")
    box.add(second)
    box.close()
    assert {each.source: each.text for each in load_documents(tmp_path)} == {
        "inbox.mbox/1.eml": f"{HEADERS}\n\nBells are 4.",
        "inbox.mbox/3.eml": f"{HEADERS}\n\nFrom here on,\n\nFrom Monday, bells are 5.",
        "inbox.mbox/3.eml/order.txt": "Two bells\n",
    }


def test_a_line_that_a_mailbox_did_not_escape_stays_in_its_mail(texts_of):
    assert texts_of("a.mbox", "From - Mon\nSubject: Bells\n\nFrom now on\nPrice: 5") == {
        "a.mbox/1.eml": "Subject: Bells\n\nFrom now on\nPrice: 5"
    }


def test_the_name_of_an_attachment_is_decoded_as_in_a_browser(texts_of):
    data = "Content-Disposition: attachment; filename*=gb2312''%D6%EC%E9F%BB%F9.txt\n\nText"
    assert texts_of("a.eml", data)["a.eml/朱镕基.txt"] == "Text"


def test_what_is_no_mailbox_is_refused(text_of):
    with pytest.raises(InputError, match=r"a\.mbox: a mailbox opens with"):
        text_of("a.mbox", bytes(mail()))


def test_a_maildir_has_a_document_for_each_mail(write, tmp_path, recwarn):
    box = mailbox.Maildir(tmp_path / "mail")
    box.add(mail("New"))
    box.add_folder("Sent").add(mail("Sent"))
    write("mail/cur/1714554000.M1P2.example.pl", bytes(mail("Read")))
    write("mail/tmp/1714554001.M1P2.example", bytes(mail("Half")))
    assert [each.text.split()[-1] for each in load_documents(tmp_path)] == ["Sent", "Read", "New"]
    assert not recwarn.list


@pytest.mark.parametrize(
    "content",
    [
        "Content-Type: application/pkcs7-mime; smime-type=signed-data\nContent-Transfer-Encoding: base64\n\nMIAGCSqG",
        "Content-Type: multipart/encrypted; boundary=b\n\n--b\nContent-Type: application/pgp-encrypted\n\nV: 1\n--b--",
        "\n-----BEGIN PGP MESSAGE-----\n\nhQEMA5\n-----END PGP MESSAGE-----",
    ],
)
def test_an_encrypted_mail_says_so(text_of, content):
    with pytest.warns(NanochainWarning, match=r"a\.eml is encrypted, or signed in an opaque form"):
        assert text_of("a.eml", f"Subject: Pay\n{content}") == "Subject: Pay\n\n[unread encrypted content]"


def test_an_encrypted_outlook_mail_says_so(text_of):
    message = outlook_mail({0x001A001F: "IPM.Note.SMIME"}, [{0x3707001F: "smime.p7m", 0x37010102: b"0\x80"}])
    with pytest.warns(NanochainWarning, match=r"a\.msg is encrypted"):
        assert text_of("a.msg", compound_file(message)) == f"{HEADERS}\n\n[unread encrypted content]"


def test_a_signed_outlook_mail_keeps_its_attachments(texts_of, recwarn):
    content = EmailMessage()
    content.set_content("Prices attached.")
    content.add_attachment("A bell is 4.", filename="b.txt")
    signature = b"\n--s\nContent-Type: application/pkcs7-signature; name=smime.p7s\n\nMIAG\n--s--"
    signed = b"Content-Type: multipart/signed; boundary=s\n\n--s\n" + bytes(content) + signature
    attachment = {0x3707001F: "smime.p7m", 0x37010102: signed}
    message = outlook_mail({0x001A001F: "IPM.Note.SMIME.MultipartSigned"}, [attachment])
    assert texts_of("a.msg", compound_file(message)) == {
        "a.msg": f"{HEADERS}\n\nPrices attached.",
        "a.msg/b.txt": "A bell is 4.\n",
    }
    assert not recwarn.list


def file_time(*when):
    return int((datetime(*when, tzinfo=UTC) - datetime(1601, 1, 1, tzinfo=UTC)).total_seconds()) * 10**7


def with_numbers(message, *keys):
    """The file calls the first of these properties 0x8000, and so on."""
    table = b"".join(struct.pack("<IHH", key, 6, position) for position, key in enumerate(keys))
    return compound_file(message | {"__nameid_version1.0": {"__substg1.0_00030102": table}})


def test_an_outlook_contact(text_of):
    properties = {0x001A001F: "IPM.Contact", 0x3A16001F: "Bells Ltd", 0x3A1C001F: "07700 900123"}
    properties |= {0x8000001F: "ann@example.com", 0x3A420040: file_time(1980, 5, 31, 23)}
    assert text_of("a.msg", with_numbers(outlook_mail(properties), 0x8083)) == (
        "Subject: Café\n\nCompany: Bells Ltd\nEmail: ann@example.com\nMobile phone: 07700 900123\nBirthday: 1980-06-01"
    )


def test_an_outlook_appointment(text_of):
    properties = {0x001A001F: "IPM.Appointment", 0x1000001F: "Bring the list.", 0x8000001F: "Room 4"}
    properties |= {0x80010040: file_time(2024, 5, 1, 9), 0x80020040: file_time(2024, 5, 1, 9, 30)}
    assert text_of("a.msg", with_numbers(outlook_mail(properties), 0x8208, 0x820D, 0x820E)) == (
        f"{HEADERS}\n\nLocation: Room 4\nStart: 2024-05-01 09:00 UTC\nEnd: 2024-05-01 09:30 UTC\n\nBring the list."
    )


@pytest.mark.parametrize(
    ("text", "codec", "properties"),
    [
        ("Größe", "cp1252", {0x3FF10003: 1031, 0x3FDE0003: 65001}),
        ("Цена", "cp1251", {0x3FF10003: 1049, 0x3FDE0003: 20866}),
        ("格式", "cp950", {0x3FF10003: 1028}),
        ("Łódź", "cp1250", {0x3FF10003: 1033, 0x3FDE0003: 1250}),
    ],
)
def test_one_code_page_serves_all_of_an_outlook_mail(text_of, recwarn, text, codec, properties):
    message = folder(32, properties | {0x0037001E: text.encode(codec), 0x1000001E: text.encode(codec)})
    message["__recip_version1.0_#00000000"] = folder(8, {0x3001001E: text.encode(codec)})
    assert text_of("a.msg", compound_file(message)) == f"Subject: {text}\nTo: {text}\n\n{text}"
    assert not recwarn.list
