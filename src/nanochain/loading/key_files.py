"""Recognising files that hold keys, so that they are never indexed or shown to a model."""

import re

from nanochain.errors import InputError
from nanochain.loading.formats import is_source_code

_KEY_FILE_NAME = re.compile(
    r"""\.env(\..+)? | .+\.(env|pem|p12|pfx|jks|keystore|kdbx|tfvars|tfstate)(\.json|\.txt)?
    | id_(rsa|dsa|ecdsa|ed25519)(\.txt)? | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
    | (.+[._-])?(secrets?|credentials?|api[_-]?keys?)(\..+)?\.(json|ya?ml|toml|ini|cfg|conf|properties|xml)
    | (client_secret|service[_-]?account).*\.json""",
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----.{0,200}?[A-Za-z0-9+/]{40}", re.DOTALL)
# One pattern for each issuer is much faster than one for all, since each starts with a fixed string.
_ISSUED_KEYS = [
    re.compile(pattern)
    for pattern in [
        rb"sk-(?<![\w-]...)(?=[\w-]{0,200}?[A-Za-z0-9]{20})([\w-]{32,})",  # unlike the words of an address
        rb"k_live_(\w{20,})",
        rb"gh(?<!\w..)[opsu]_(\w{36,})",
        rb"github_pat_(\w{40,})",
        rb"glpat-([\w-]{20,})",
        rb"xox[abp]-([\w-]{24,})",
        rb"AIza(?<![\w+/]....)([\w-]{35})(?![\w+/])",
        rb"AKIA(?<![\w+/]....)([A-Z0-9]{16})(?![\w+/])",
    ]
]
_SETTING = re.compile(rb"""[:=] *['"]?([\w+/=-]{20,200})['"]?,?\r?$""", re.MULTILINE)
_SETTING_NAME = re.compile(rb"""([\w.-]+)['"]? *\Z""")
_SECRET_WORD = re.compile(rb"[_a-z-]key|token|secret|passw", re.IGNORECASE)  # A bare "key" is as often an id.
_PLACEHOLDER = re.compile(rb"example|sample|dummy|fake|your|xxxx|0000", re.IGNORECASE)


class KeyFileError(InputError):
    """The file is left out on purpose, because it holds a key."""


def is_key_file(source: str) -> bool:
    """Whether files of this name are made to hold keys, such as `.env` or `credentials.json`."""
    return _KEY_FILE_NAME.fullmatch(source.rpartition("/")[2].lower()) is not None


def why_key_file(source: str) -> str:
    """A message for a file that is left out because of its keys."""
    return f"{source} seems to hold a key or a password. To read it anyway, give its whole path in include=."


def check_for_keys(data: bytes, source: str) -> None:
    """Raise KeyFileError for a private key, a token in a known issuer's form, or a random secret in a setting."""
    data = data.replace(b"\0", b"")  # In UTF-16, every other byte of a key is 0.
    issued = [key for pattern in _ISSUED_KEYS for key in pattern.findall(data)]
    if _PRIVATE_KEY.search(data) or any(map(_looks_real, issued)) or _sets_a_secret(data, source):
        raise KeyFileError(why_key_file(source))


def _sets_a_secret(data: bytes, source: str) -> bool:
    if not is_source_code(source) and not source.lower().endswith(".json"):
        return False
    for setting in _SETTING.finditer(data):
        before = data[max(0, setting.start() - 60) : setting.start()].rpartition(b"\n")[2]
        if not _SECRET_WORD.search(before):
            continue
        name = _SETTING_NAME.search(before)
        is_random = _looks_real(setting[1]) and re.search(rb"\d[A-Za-z]+\d", setting[1])
        if is_random and name and _SECRET_WORD.search(name[1]):
            from nanochain._core.secrets import names_a_credential

            if names_a_credential(name[1].decode()):
                return True
    return False


def _looks_real(key: bytes) -> bool:
    has_variety = len(set(key)) >= 10 and not key.replace(b"-", b"").replace(b"_", b"").isalpha()
    return (has_variety or (key.isupper() and len(set(key)) >= 10)) and not _PLACEHOLDER.search(key)
