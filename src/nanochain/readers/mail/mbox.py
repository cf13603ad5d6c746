"""Mailboxes (.mbox). Each mail is a document, named by its position: "inbox.mbox/12.eml"."""

import re
from functools import partial

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile, Member
from nanochain.readers.mail import as_mail_bytes

# Not every program escapes a line of the body that starts with "From ", so a header must follow.
_SEPARATOR = re.compile(rb"\nFrom [^\n]*\n(?=[\w-]+:)")
_ESCAPED_FROM = re.compile(rb"\n>(?=>*From )")
_DELETED = re.compile(rb"\AX-Mozilla-Status: \w{3}[89a-f]", re.IGNORECASE)  # Thunderbird keeps these until it compacts.


def read(file: InputFile) -> None:
    before, *mails = _SEPARATOR.split(b"\n" + as_mail_bytes(file.data))
    if before.strip():
        raise InputError(f'Cannot read {file.name}: a mailbox opens with "From ". If it is one mail, name it .eml.')
    for number, mail in enumerate(mails, 1):
        if file.options.hidden or not _DELETED.match(mail):
            file.add_member(Member(f"{number}.eml", len(mail), partial(_ESCAPED_FROM.sub, b"\n", mail)))
