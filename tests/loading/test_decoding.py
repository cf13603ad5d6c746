import pytest

from nanochain import InputError, load_documents

FRENCH = (
    "Le café est fermé le dimanche après-midi. Désolé pour la gêne, nous rouvrirons dès lundi à neuf heures. "
    "Les vélos réparés peuvent être récupérés à côté de l'entrée, même pendant l'été, sur présentation du reçu."
)
GERMAN = "Die Geschäftsführung grüßt alle Kunden. Änderungen für größere Aufträge müssen schriftlich bestätigt werden."
POLISH = "Sklep jest zamknięty w niedzielę. Proszę przyjść w poniedziałek, będziemy wtedy mieć świeże ciastka i śliwki."
RUSSIAN = "Магазин закрыт по воскресеньям. Приходите в понедельник, мы будем рады помочь вам с выбором велосипеда."
PRICES = "Item,Price\nHelmet,£45\nLock,£12\nPump,£19\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(FRENCH, encoding) for encoding in ["cp1252", "mac_roman", "cp850", "utf-16-le"]],
        *[(GERMAN, encoding) for encoding in ["cp1252", "cp850"]],
        *[(POLISH, encoding) for encoding in ["cp1250", "iso8859_2"]],
        *[(RUSSIAN, encoding) for encoding in ["cp1251", "koi8_r", "cp866"]],
        ("Please send your résumé to the office by Friday.", "cp1252"),
        ("①商品～価格 ㈱髙島屋のご案内です。", "cp932"),
        ("Write ~{ab~} for a set.", "ascii"),
        ("Wait… what — really?", "cp1252"),
        ("Müller;Köln;12,50 €\nSchäfer;München;8,00 €\n", "cp1252"),
    ],
    ids=lambda value: value[:10],
)
def test_an_old_encoding_is_read_without_a_warning(text_of, recwarn, text, encoding):
    assert text_of("a.txt", text.encode(encoding)) == text
    assert not recwarn.list


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.html"])
def test_close_guesses_are_shown_and_none_is_read(text_of, name):
    with pytest.raises(InputError, match=rf"encoding of {name}.*Ł45.*£45.*cp1252.*encoding="):
        text_of(name, PRICES.encode("cp1252"))
    assert "£45" in text_of(name, PRICES.encode("cp1252"), encoding="cp1252")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("ﾌﾘｺﾐ ﾀﾅｶ ｲﾁﾛｳ 5000\nﾃﾞﾝｷﾀﾞｲ 3000\n" * 5, "cp932"),
        ("ﾔﾏﾀﾞ ﾀﾛｳ,1000\n", "cp932"),
        ("Take ½ tablet in the morning, and tell the doctor if there is no change within the week.", "cp1252"),
    ],
    ids=["half-width katakana", "one line of it", "a half that is a ligature in Latin-9"],
)
def test_a_guess_without_a_clear_lead_is_not_read(text_of, text, encoding):
    with pytest.raises(InputError, match=r"Cannot tell the encoding of a\.txt.*encoding="):
        text_of("a.txt", text.encode(encoding))
    assert text_of("a.txt", text.encode(encoding), encoding=encoding) == text


@pytest.mark.parametrize(
    ("name", "declaration"),
    [("a.html", '<meta charset="iso-8859-1">'), ("a.xml", '<?xml version="1.0" encoding="windows-1252"?>')],
)
def test_a_declared_encoding_settles_it(text_of, name, declaration):
    assert text_of(name, f"{declaration}<p>£45</p>".encode("cp1252")) == "£45"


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
def test_encodings(text_of, text, encoding):
    assert text_of("a.txt", text.encode(encoding)) == text


@pytest.mark.parametrize("wrong", ["utf-8", "no-such"])
def test_a_wrong_encoding_is_an_error(text_of, wrong):
    with pytest.raises(InputError, match=r"a\.txt"):
        text_of("a.txt", FRENCH.encode("cp1252"), encoding=wrong)
