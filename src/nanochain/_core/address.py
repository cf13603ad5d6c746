"""A database URL, checked and split into what may be shown and what may not."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from nanochain._core.secrets import Secrets, names_a_credential
from nanochain.errors import InputError, StoreError

CONNECT_SECONDS = 3

_HOST = r"(?:\[[^\]@/]*\]|[^:@/?#,\[\]]*)(?::\d+)?"
_LOGIN = r"(?:[^@/?#%\[\]]|%[0-9A-Fa-f]{2})*"
_URL = re.compile(
    rf"(?P<scheme>[\w+]+)://(?:(?P<login>{_LOGIN})@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>/[^@?#]*)?(?:\?(?P<query>[^@#]*))?"
)


class Address:
    """A database URL.

    Attributes:
        url: The whole URL, for the client.
        shown: The URL without its login and options, for messages.
        secrets: What to mask in the client's errors.
    """

    def __init__(self, url: str) -> None:
        # Clients read the tail of an unescaped password as the host, then look it up and print it.
        parts = _URL.fullmatch(str(url).strip())
        if parts is None:
            raise InputError(
                "The store's URL is not of the form scheme://user:password@host:port/database?option=value. "
                "Percent-encode any of @/?#%[] in the user name, password or options (urllib.parse.quote_plus)."
            )
        self.scheme = parts["scheme"].lower()
        self.url = self.scheme + parts[0][len(self.scheme) :]
        self.shown = f"{self.scheme}://{parts['hosts']}{parts['path'] or ''}"
        self.options = dict(parse_qsl(parts["query"] or ""))
        hidden = [value for name, value in self.options.items() if names_a_credential(name)]
        self.login = parts["login"] or ""  # still percent-encoded
        password = self.login.partition(":")[2]
        self.secrets = Secrets([password, unquote(password), *hidden])

    def unless_set(self, **defaults: object) -> dict[str, Any]:
        """Those client options that the URL does not set itself."""
        given = {name.lower() for name in self.options}
        return {name: value for name, value in defaults.items() if name.lower() not in given}

    def failure(self, error: Exception | str, advice: str, subject: str = "the store") -> StoreError:
        """Our error for a client's, whose text may quote the password.

        Raise it after the `except` block, so that the client's error does not become its context.
        """
        problem = self.secrets.redact(str(error) or type(error).__name__)
        cause = " ".join(problem.split())[:400].rstrip(".")
        return StoreError(f"Cannot use {subject} at {self.shown}: {cause}. {advice}")
