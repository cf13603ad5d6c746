"""Common names of columns, which break a tie between a header and the first line of a form.

"Item | Price" above "Bell | 4" and "Pump | 12" is a header. "Name | Ann" above "Age | 34" and "Height | 170" is not.
The two have the same shape and the same kinds of values, and people save both in every format, CSV included. Only the
words tell them apart. The list need not be complete: without a known name, a table in such doubt has plain rows.
"""

import re

# English, German, French, Spanish, Portuguese, Italian, Dutch, Nordic, Polish, Czech, Turkish, Russian, Chinese,
# Japanese and Korean. Words that are often a first name or an answer, such as "Mark" and "Manager", are left out.
_NAMES = frozenset(
    """
    actual address age amount answer area attendance author average avg balance bonus brand budget capacity category
    change charge city class code color colour column comment company cost count country currency customer date day
    deadline definition density department deposit dept depth description detail discount distance due duration email
    employee expense extension fare fee field figure floor frequency grade gross headcount height hour id income
    interest item key kind label length level limit load location margin mass material meaning measure metric mileage
    minute month name net note num number order pay percent percentage period phone point population position
    postcode power pressure price priority product profit pulse qty quantity quarter question rainfall rank rate rating
    reference region rent result revenue role room salary sale score setting share size sku speed spend staff start
    status stock sum supplier target tariff task tax team temp temperature term time title total town turnover type
    unit value vat version voltage volume wage weight width year
    alter anzahl artikel beschreibung bestand betrag datum gewicht größe jahr kosten land menge monat nummer ort
    preis produkt stadt summe umsatz vorname wert
    âge année article coût mois montant nom nombre pays poids prix produit quantité taille tarif valeur ville
    año artículo cantidad ciudad coste costo edad fecha importe país peso precio producto valor venta
    ano cidade custo data idade nome preço produto quantidade
    anno articolo città età importo prezzo prodotto quantità totale valore
    aantal bedrag jaar leeftijd naam prijs waarde antal antall belopp beløb hinta määrä namn navn pris värde
    cena ilość kwota nazwa towar wartość wiek částka množství název počet adet fiyat miktar tutar ürün
    возраст год город дата имя количество наименование стоимость сумма товар цена ціна
    价格 價格 单价 單價 金额 金額 数量 數量 名称 名稱 姓名 年龄 年齡 日期 商品 城市
    価格 単価 値段 料金 売上 在庫 品名 氏名 名前 年齢 日付 住所 가격 금액 나이 날짜 상품 수량 이름
    """.split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W\d_]+")
# What may follow a name: a unit in brackets or in capitals, or a phrase such as "per day".
_QUALIFIER = re.compile(r" ?[(\[].*|(?<=[a-z]) [A-Z]{2,3}$| (?:of|per|in) .*")
_WITH_UNIT = re.compile(r"\D+ [(\[](?:[a-zμ]{1,3}[²³]?|°[CF]|[^\w\s])[)\]]")  # as in "Pitch (mm)"
_MOST_WORDS = 3


def is_column_name(cell: str) -> bool:
    """Whether a cell is a common name of a column, as "Price", "Unit Price (EUR)" and "list_price" are."""
    if _WITH_UNIT.fullmatch(cell):
        return True
    words = _WORD.findall(_QUALIFIER.sub("", cell))
    if not 0 < len(words) <= _MOST_WORDS or cell[0].isdigit() or cell[-1] in ",;.!?":
        return False
    # The last word alone is not enough: "Ann Price" and "Open day" are answers.
    return _is_known(words[-1]) and (_is_known(words[0]) or " " not in cell)


def _is_known(word: str) -> bool:
    word = word.lower()
    return word in _NAMES or word.removesuffix("s") in _NAMES
