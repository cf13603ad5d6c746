import pytest

from nanochain import InputError, NanochainWarning, load_documents

FRENCH = (
    "Le café est fermé le dimanche après-midi. Désolé pour la gêne, nous rouvrirons dès lundi à neuf heures. "
    "Les vélos réparés peuvent être récupérés à côté de l'entrée, même pendant l'été, sur présentation du reçu."
)
GERMAN = "Die Geschäftsführung grüßt alle Kunden. Änderungen für größere Aufträge müssen schriftlich bestätigt werden."
POLISH = "Sklep jest zamknięty w niedzielę. Proszę przyjść w poniedziałek, będziemy wtedy mieć świeże ciastka i śliwki."
RUSSIAN = "Магазин закрыт по воскресеньям. Приходите в понедельник, мы будем рады помочь вам с выбором велосипеда."
PRICES = "Item,Price\nHelmet,£45\nLock,£12\nPump,£19\n"


def test_files_in_old_encodings_are_read_and_share_one_warning(write, tmp_path):
    texts = {
        "a.txt": (FRENCH, "cp1252"),
        "b.txt": (GERMAN, "cp1252"),
        "c.txt": (POLISH, "cp1250"),
        "d.txt": (RUSSIAN, "cp1251"),
        "e.txt": ("①商品～価格 ㈱髙島屋のご案内です。", "cp932"),
        "f.txt": (POLISH, "utf-8"),
        "g.txt": ("Write ~{ab~} for a set.", "ascii"),
        "h.txt": (FRENCH, "utf-16-le"),
    }
    for name, (text, encoding) in texts.items():
        write(name, text.encode(encoding))
    with pytest.warns(NanochainWarning) as caught:
        assert [document.text for document in load_documents(tmp_path)] == [text for text, _ in texts.values()]
    assert [str(warning.message) for warning in caught] == [
        "Guessed the encoding of a.txt (cp1252), b.txt (cp1252), c.txt (cp1250), d.txt (cp1251), e.txt (cp932), "
        "h.txt (utf-16-le). If any letters are wrong, pass the right one as encoding=."
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.html"])
@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "mac_roman"])
def test_a_named_encoding_needs_no_guess(text_of, recwarn, name, encoding):
    assert "£45" in text_of(name, PRICES.encode(encoding), encoding=encoding)
    assert not recwarn.list


@pytest.mark.parametrize("name", ["a.html", "a.xml"])
@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "€45 – “net”"),
        ("gb2312", "gbk", "朱镕基"),
        ("Shift_JIS", "cp932", "①髙"),
        ("x-mac-cyrillic", "mac_cyrillic", "Цена"),
        ("iso-8859-1", "utf-8", "saved again: €45"),
        ("utf-16", "utf-8", "plain"),
    ],
)
def test_a_declared_label_is_read_as_a_browser_would(text_of, recwarn, name, label, codec, text):
    declaration = f'<meta charset="{label}">' if name == "a.html" else f'<?xml version="1.0" encoding="{label}"?>'
    assert text_of(name, f"{declaration}<p>{text}</p>".encode(codec), encoding="cp1250") == text
    assert not recwarn.list


def test_one_stray_byte_does_not_overrule_a_declared_encoding(text_of):
    with pytest.warns(NanochainWarning, match="utf-8"):
        assert text_of("a.html", f"<meta charset=utf-8>{GERMAN}".encode() + b"\xa0") == GERMAN + "\ufffd"


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_a_late_accent_is_not_taken_for_utf_8(text_of, name):
    rows = "Item,Price\n" + f"{'x' * 999},1\n" * 1100 + f'"{FRENCH}",2\n' * 100
    with pytest.warns(NanochainWarning, match="cp1252"):
        assert "Le café est fermé" in text_of(name, rows.encode("cp1252"))


def test_a_named_encoding_does_not_garble_the_unicode_files_of_a_folder(write, tmp_path):
    for encoding in ["cp1252", "utf-8", "utf-8-sig", "utf-16"]:
        write(f"{encoding}.txt", PRICES.encode(encoding))
    assert [document.text for document in load_documents(tmp_path, encoding="cp1252")] == [PRICES] * 4


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("naïve", "utf-8"),
        ("naïve", "utf-8-sig"),
        ("naïve 東京", "utf-16"),
        ("naïve", "utf-32"),
        ("Le café est fermé", "cp1252"),
        ("It’s “fine” – €5", "cp1252"),
        ("Магазин закрыт по воскресеньям.", "cp1251"),
        ("東京は日本の首都です。", "shift_jis"),
        pytest.param("plain words " * 30_000 + "café", "utf-8", id="late-accent"),
        ("", "utf-8"),
    ],
)
@pytest.mark.filterwarnings("ignore:Guessed the encoding")
def test_encodings(text_of, text, encoding):
    assert text_of("a.txt", text.encode(encoding)) == text


@pytest.mark.parametrize("wrong", ["utf-8", "no-such"])
def test_a_wrong_encoding_is_an_error(text_of, wrong):
    with pytest.raises(InputError, match=r"a\.txt"):
        text_of("a.txt", FRENCH.encode("cp1252"), encoding=wrong)


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("data", [b"\0\1\2", bytes(100), bytes(range(32)), bytes(range(256))])
def test_binary_data_is_not_text(text_of, name, data):
    with pytest.raises(InputError, match=f"Cannot read {name} as text"):
        text_of(name, data)
