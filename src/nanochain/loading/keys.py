"""Recognising files that hold keys, so that they are never indexed or shown to a model."""

import re

from nanochain.errors import InputError

_KEY_FILE_NAME = re.compile(
    r"""\.env(\..+)? | .+\.(env|pem|p12|pfx|jks|keystore|kdbx|tfvars|tfstate)(\.json|\.txt)?
    | id_(rsa|dsa|ecdsa|ed25519)(\.txt)? | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
    | (.+[._-])?(secrets?|credentials?|api[_-]?keys?)(\..+)?\.(json|ya?ml|toml|ini|cfg|conf|properties|xml)
    | (client_secret|service[_-]?account).*\.json""",
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----.{0,200}?[A-Za-z0-9+/]{40}", re.DOTALL)
# Several patterns that each start with a fixed string are much faster than one for all.
_ISSUED_KEYS = [
    re.compile(pattern, re.ASCII)
    for pattern in [
        r"sk-(?<![\w-]...)(?=[\w-]{0,200}?[A-Za-z0-9]{20})([\w-]{32,})",  # unlike the words of an address
        r"k_live_(\w{20,})",
        r"gh(?<!\w..)[opsu]_(\w{36,})",
        r"github_pat_(\w{40,})",
        r"glpat-([\w-]{20,})",
        r"xox[abp]-([\w-]{24,})",
        r"AIza(?<![\w+/]....)([\w-]{35})(?![\w+/])",
        r"AKIA(?<![\w+/]....)([A-Z0-9]{16})(?![\w+/])",
    ]
]
# A setting is a name, perhaps a type, and a value that is not the start of more code. These read text in lower case.
_VALUE = r"""(?:_base|_value)? (?: \\?['"]\]? | :\ ?str | \ \|\ [\w.]{0,60}value )? [ \t*]*
    (?: := | => | [:=>] ) [ \t*`'"\\]*
    (?P<value> [\w+/=-]{20,200}+ ) (?! [(\[] | \.[\w.] )"""
_SETTINGS = [
    re.compile(f"(?P<word>{word}){_VALUE}", re.ASCII | re.VERBOSE) for word in ("key", "token", "secret", "passw(or)?d")
]
_NAME = re.compile(r"[?&;]?(?:(?:api|access|secret) )?[\w.-]*\Z", re.ASCII | re.IGNORECASE)
_DIGITS_APART = re.compile(r"\d[A-Za-z]+\d")
_WORD = re.compile(r"[A-Z]?[a-z_-]+|[A-Z_-]+|\d+")  # in an identifier
_PLACEHOLDER = re.compile(r"example|sample|dummy|fake|your|xxxx|0000", re.IGNORECASE)
_NAME_CHARS = 40
_SLICE_CHARS = 1_000_000  # A lower-case copy of a whole text could take too much memory.
_SLICE_OVERLAP = 300


class KeyFileError(InputError):
    """The file is left out on purpose, because it holds a key."""


def is_key_file(source: str) -> bool:
    """Whether files of this name are made to hold keys, such as `.env` or `credentials.json`."""
    return _KEY_FILE_NAME.fullmatch(source.rpartition("/")[2].lower()) is not None


def why_key_file(source: str) -> str:
    """A message for a file that is left out because of its keys."""
    return f"{source} seems to hold a key or a password. To read it anyway, give its whole path in include=."


def holds_key(text: str) -> bool:
    """Whether a text has a private key, a token in a known issuer's form, or a random value for a secret setting."""
    if _PRIVATE_KEY.search(text) or any(_looks_real(key) for form in _ISSUED_KEYS for key in form.findall(text)):
        return True
    starts = range(0, len(text), _SLICE_CHARS)
    return any(_sets_a_secret(text[start : start + _SLICE_CHARS + _SLICE_OVERLAP]) for start in starts)


def _sets_a_secret(text: str) -> bool:
    lowered = text.replace("İ", "I").lower()  # That one letter would become two.
    for pattern in _SETTINGS:
        for setting in pattern.finditer(lowered):
            value = text[setting.start("value") : setting.end("value")]
            is_random = (_DIGITS_APART.search(value) or _is_jumbled(value)) and not value.startswith("0x")
            name = _NAME.search(text, max(0, setting.start() - _NAME_CHARS), setting.end("word"))
            if name and is_random and _looks_real(value) and _names_a_secret(name[0]):
                return True
    return False


def _names_a_secret(name: str) -> bool:
    from nanochain._core.secrets import names_a_credential

    if name[0] in "?&;" and name.lower().endswith("token"):  # A link in a mail has one, to know who follows it.
        return False
    name = name.lstrip("?&;").replace(" ", "_")
    return name.lower().rpartition(".")[2] != "key" and names_a_credential(name)  # A bare "key" is as often an id.


def _is_jumbled(key: str) -> bool:
    """Whether small letters, capitals and digits alternate too often for words."""
    return 3 * len(_WORD.findall(key)) > len(key)


def _looks_real(key: str) -> bool:
    is_words = key.replace("-", "").replace("_", "").isalpha() and not key.isupper() and not _is_jumbled(key)
    return len(set(key)) >= 10 and not is_words and not _PLACEHOLDER.search(key)
