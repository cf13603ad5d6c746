"""Telling a text's language by its function words, so that its words are stemmed by the right rules."""

from collections import Counter

DEFAULT_LANGUAGE = "english"
SAMPLE_CHARS = 3000
LEAD = 2  # Another language needs so many more function words in a text than the default has.

# The keys are Snowball's names. These words also carry too little meaning to be search terms.
_FUNCTION_WORDS = {
    "english": """a about am an and any are as at be been being but by can could did do does for from had has have he
        her him his how i if in into is it its me much my of on or our s she should so such t than that the their
        them then there these they this those to was we were what when where which who whom whose why will with
        would you your""",
    "catalan": """a al als amb com de del dels el els en és està han i l la les més no on pel per perquè però quan que
        què qui quin quina se seu seva són un una va van""",
    "czech": """a ale by byl byla bylo co do i jak jaká jaké jako jaký je jeho jsou k kde kdo kdy kolik která které
        který na nebo není o od po pro proč při s se tak také to v ve z za ze že""",
    "danish": """af at blev de den der det efter eller en er et for fra har hvad hvem hvilke hvilken hvis hvor hvordan
        hvorfor hvornår i ikke kan med men og om på sig skal som til ved var være""",
    "dutch": """aan als bij dat de deze die dit door een en er heeft het hoe hoeveel in is maar met naar niet of om
        ook op te tot uit van voor waar waarom wanneer was wat welke werd wie worden wordt zijn""",
    "finnish": """ei että he hän ja jo joka jos jotka kanssa kuin kuinka kuka kun mikä miksi milloin missä miten mitä
        mukaan mutta myös ne niin ole oli olla on ovat se sekä sen tai tämä voi""",
    "french": """a au aux avec ce ces cette combien comment d dans de des du elle en est et été il ils l la le les
        leur mais ne nous ont ou où par pas pour pourquoi qu quand que quel quelle quelles quels qui sa se ses son
        sont sur un une vous à""",
    "german": """aber als am an auch auf aus bei das dass dem den der des die durch ein eine einem einen einer eines
        er es für haben hat ich im in ist mit nach nicht oder sich sie sind um und vom von wann war waren warum was
        welche welchem welchen welcher welches wer werden wie wir wird wo wurde wurden zu zum zur""",
    "hungarian": """a az azt be csak de egy el ez ezt hogy hogyan hol is ki kell már meg mely melyik mennyi mi miért
        mikor milyen mint nem pedig szerint vagy van volt és""",
    "indonesian": """adalah akan apa atau bagaimana berapa dalam dan dari dengan di ini itu juga kapan ke mana mengapa
        oleh pada sebagai siapa tidak untuk yang""",
    "italian": """a al alla anche che chi come con cosa da dal dalla dei del dell della delle di dove e è gli ha i il
        in l la le lo ma nel nella non per perché più qual quale quali quando quanti si sono su un una""",
    "norwegian": """av at ble de den det eller en er et etter for fra har hva hvem hvilke hvilken hvis hvor hvordan
        hvorfor i ikke kan med men når og om på seg skal som til ved var være å""",
    "polish": """a ale był była było co czy dla dlaczego do gdzie i ile jak jaka jaki jakie jest jego kiedy kto która
        które który lub na nie o od oraz po przez się są to w z za ze że""",
    "portuguese": """a ao aos as com como da das de do dos e é em foi mais mas na nas no nos não o onde os ou para
        pela pelo por quais qual quando quantos que quem se seu sua são um uma à""",
    "romanian": """a al ale au care ce cine cu cum când cât cea cel de din după este fost la lui mai nu o pe pentru
        prin sau se sunt să un unde în și şi""",
    "spanish": """a al como con cuál cuáles cuándo cuántas cuántos cómo de del dónde el en era es está fue ha la las
        lo los más no o para pero por que qué quién se son su sus un una y""",
    "swedish": """att av de den det efter eller en ett från för har hur i inte kan med men när och om på sig ska som
        till vad var varför vem vid vilka vilken är""",
    "turkish": """ama ancak bir bu da daha de en gibi hangi hangisi her ile ise için kadar kaç ki kim mi mı nasıl ne
        neden nedir nerede o olan olarak sonra tarafından ve veya ya çok""",
}
# Those of Arabic, Greek, Hindi and Russian, whose scripts tell them apart, so that they hold in any text.
_OTHER_FUNCTION_WORDS = """
    أن أو أي أين إلى التي الذي تلك ذلك على عن في كان كانت كم كيف لماذا ما ماذا متى مع من هذا هذه هل هو هي و
    από για γιατί είναι η και με να ο οι ποια ποιο ποιος που πού πότε πώς σε στην στο τα την της τι το τον του των
    और कब कहाँ कहां का कि कितना कितनी कितने किस किसने किसे की के कैसे को कौन क्या क्यों था थी थे ने पर में यह से है हैं
    а без был была были было в во где для его и из их к как какая какие каким каких какое какой когда кто ли на не о
    он она они от по почему при с сколько чем что это"""
STOP_WORDS = {
    language: frozenset(words.split() + _OTHER_FUNCTION_WORDS.split()) for language, words in _FUNCTION_WORDS.items()
}
LANGUAGES = tuple(STOP_WORDS)

# Single letters are left out, since tables and formulas are full of them.
_TELLING_WORDS = frozenset(word for words in _FUNCTION_WORDS.values() for word in words.split() if len(word) > 1)


def language_of(text: str, default: str = DEFAULT_LANGUAGE) -> str:
    """The language of the text's words in Latin letters. Other scripts are told apart word by word.

    Args:
        text: Any text. Only the middle of a long one is read.
        default: The answer unless another language clearly has more function words in the text.
    """
    start = max(len(text) - SAMPLE_CHARS, 0) // 2
    words = _TELLING_WORDS.intersection(text[start : start + SAMPLE_CHARS].lower().split())
    if len(words - STOP_WORDS[default]) < LEAD:
        return default
    hits = Counter({language: len(words & stop_words) for language, stop_words in STOP_WORDS.items()})
    [(best, most)] = hits.most_common(1)
    if most >= hits[default] + LEAD:
        return best
    return default
