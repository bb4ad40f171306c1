"""Finds credentials in text, and puts a mask in their place.

A credential is known by where it stands: in a URL, in a header, or beside a name such as
`password`. Every pattern takes linear time, because an error may quote whatever a server sent.
"""

import re
from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache, partial

from skipper_engine.codec import credential_names as names
from skipper_engine.codec import known_secrets

MASK = "***"

# The value of an Authorization header, such as `Bearer abc`.
_SCHEME = re.compile(
    r"(?i:bearer|basic|digest|token|oauth|negotiate|ntlm|bot|key|api-?key|ssws|sharedkey|aws\S*+)"
    r" ++([^\s\"'\\<>&]++)"
)
_WORD = re.compile(r"[^\s\"'\\<>&]*+")
_LINE = re.compile(r"(?:[^\r\n\\]++|\\(?![rn]))*+")
_QUOTE = re.compile(r"[bu]?(\\{0,7}+[\"'])")
# What follows a value in a sentence or in a repr.
_PUNCTUATION = ".,;:)]}\"'"

# The whole of `user:password@` goes, because many services take their key as the user.
_LOGIN = re.compile(
    r"""(?P<lead>(?P<web>(?i:https?|wss?))?:(?:\\{0,7}+/){2})(?:
        # A password may hold a raw slash or at sign.
        (?P<user>[^\s/?\#"'<>:\[\\]*+):(?P<password>(?:(?!://)[^\s"<>@]){0,512}+)@
        (?:(?:(?!://)[^\s"'<>@?,]){0,128}+(?<!/)@)*+
      | (?:[^\s/?\#"<>@,\\]*+@)++
    )""",
    re.VERBOSE,
)
# In each of these, the first group stays and the rest of the match is the credential.
_KNOWN_PLACES = [
    re.compile(pattern)
    for pattern in (
        # The paths of webhooks. No host is named, because urllib3 prints a path without it.
        r"(/(?:(?:services|workflows|triggers)/[TE][A-Z0-9]{6,}+/[A-Z0-9]{6,}+/|bot(?=\d{5,}+[:%])"
        r"|webhooks/\d{10,}+/|hooks/catch/\d++/|IncomingWebhook/|with/key/))"
        r"(?:\d++(?::|%3[Aa])[\w-]++|[\w/-]{5,}+)",
        # Clients quote the login of a URL that they can't parse, or take its password for a port.
        r"((?:adapters were found for|Invalid URL|nonnumeric port:|int\(\) with base 10:)"
        r" \\{0,7}+['\"])(?:(?!://)\S){1,512}(?=@)",
        # A URL that is quoted inside another one.
        r"(%3[Aa]%2[Ff]%2[Ff])(?:[\w.~-]|%(?!2[Ff]|40)){1,512}+(?=%40)",
    )
]
# A login with no scheme. A port or a path tells it from most ids, such as `user:ann@shop.example`.
_BARE_LOGIN = re.compile(
    r"(?<![^\s\"'(=])[\w.%+-]{1,64}+:(?![/\\])(?:(?!://)[^\s\"'<>]){1,128}"
    r"(?=@[\w.-]{1,255}+(?:[/(?]|:\d{2,5}\b))"
)
_BARE_HEADER = re.compile(r"(Bearer|Basic) ([\w.~+/=-]{8,}+)")
# Clients quote a header that they refuse, as for a key that was read with its newline.
_REFUSED_HEADER = re.compile(r"(?:header value:? |Header part \()(?=b?\\{0,7}+['\"])")
_NESTED_PARAMETER = re.compile(r"(%3[Ff]|%26)([\w.-]{1,64}+)(%3[Dd])(?:[\w.~-]|%(?!26))++")
_PARAMETER = re.compile(
    r"(&amp;|\\u0026|[?&#]|;(?=jsessionid))((?:[\w.\[\]-]|%5[BDbd]){1,64}+)=([^\s\"'\\<>&#?]++)"
)
# A name and what joins it to its value: `name=`, `Name: `, `'name': ` or `('name', `.
_NAMED = re.compile(
    r"(?:(?<![\w\\-])|(?<=\\[rn]))\\?+([\w-]{3,64}+)(?![\w-])"
    r"(?:\\{0,7}+[\"'](?P<quoted>[:,]) ?+|(?P<bare>=|: ?+))"
)


def redact(text: str) -> str:
    """Masks all that may be a credential in a text for people. A second pass changes nothing."""
    return _redact(text, is_data=False)


def redact_data(text: str) -> str:
    """Masks a text that code may act on. Outside URLs and headers, only secret names count."""
    return _redact(text, is_data=True)


def is_authorization(name: str, value: str) -> bool:
    """Whether the value is that of an Authorization header, such as `Bearer abc`."""
    scheme = _SCHEME.match(value)
    if scheme is None or not names.is_suspect(name):
        return False
    return name.lower() == "authorization" or _looks_random(scheme[1])


def _redact(text: str, is_data: bool) -> str:
    text = known_secrets.masked(text, MASK)
    if "@" in text:
        text = _LOGIN.sub(_login, text)
        text = text if is_data else _BARE_LOGIN.sub(MASK, text)
    for place in _KNOWN_PLACES:
        text = place.sub(rf"\1{MASK}", text)
    text = _NESTED_PARAMETER.sub(_nested_parameter, text)
    text = _PARAMETER.sub(_parameter, text)
    text = _mask_after(_REFUSED_HEADER, lambda found: _quoted(found.string, found.end()), text)
    text = _mask_after(_NAMED, partial(_named_value, is_data=is_data), text)
    return _BARE_HEADER.sub(_bare_header, text)


def _login(found: re.Match[str]) -> str:
    """Masks `user:password@`, unless it is a host, its port, and a path with an at sign."""
    user, password = found["user"] or "", found["password"] or ""
    is_a_site = found["web"] and ("." in user or user == "localhost")
    after_port = r"[/?#,;'\\]" if is_a_site else r"'[,:)\]]|\\|(/[^?]*+)?\?[\w.-]++="
    return found[0] if re.match(rf"\d++({after_port})", password) else f"{found['lead']}{MASK}@"


def _looks_random(word: str) -> bool:
    """Whether it is unlike a word of a sentence."""
    has_digit, has_letter = re.search(r"\d", word), re.search("[A-Za-z]", word)
    is_mixed = word[1:] not in (word[1:].lower(), word[1:].upper())
    return len(word) >= 20 or (len(word) >= 8 and bool((has_digit and has_letter) or is_mixed))


def _parameter(found: re.Match[str]) -> str:
    lead, name, whole = found.groups()
    value = whole.rstrip(_PUNCTUATION)
    # A long `code` is OAuth's, or the key of an Azure function. A short one is the app's.
    is_code = name == "code" and len(value) >= 20
    is_secret = is_code or names.is_secret_parameter(re.sub("%5[BDbd]", "", name))
    if not is_secret or not value or value.startswith("{"):  # a template, in a line of source
        return found[0]
    return f"{lead}{name}={MASK}{whole[len(value) :]}"


def _nested_parameter(found: re.Match[str]) -> str:
    return "".join((*found.groups(), MASK)) if names.is_secret_parameter(found[2]) else found[0]


def _bare_header(found: re.Match[str]) -> str:
    scheme, value = found[1], found[2].rstrip(".")
    is_secret = _looks_random(value) if scheme == "Bearer" else _is_a_login(value)
    return f"{scheme} {MASK}{found[2][len(value) :]}" if is_secret else found[0]


def _is_a_login(encoded: str) -> bool:
    try:
        login = b64decode(encoded, validate=True).decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


# The start and the end of a part of a text.
_Span = tuple[int, int]


def _mask_after(
    lead: re.Pattern[str], value_after: Callable[[re.Match[str]], _Span | None], text: str
) -> str:
    parts, copied, at = [], 0, 0
    while found := lead.search(text, at):
        at = found.end()
        if (span := value_after(found)) and span[0] < span[1]:
            parts += [text[copied : span[0]], MASK]
            copied = at = span[1]
    return "".join([*parts, text[copied:]])


def _named_value(found: re.Match[str], is_data: bool) -> _Span | None:
    name, text, at = found[1], found.string, found.end()
    if not names.is_suspect(name):
        return None
    # What stays is judged by its start alone, so that no text is read over and over.
    start = text[at : at + 100]
    is_header = names.is_secret_header(name)
    is_sure = is_header or names.is_secret(name)
    if found["quoted"] == "," and not (is_header or name.lower() in ("authorization", "cookie")):
        return None  # a list of names
    if quote := _QUOTE.match(start.removeprefix("[") if is_header or not is_data else start):
        is_secret = is_sure or _is_credential(name, quote.string[quote.end() :], is_data)
        return _quoted(text, at + start.startswith("[")) if is_secret else None
    if found["quoted"] or start.startswith(("{", "(", "[", MASK, "None", "=")):
        return None
    # A sentence may follow a colon, as in `password: too short`.
    is_prose = found["bare"] != "=" and "-" not in name and re.match("[A-Za-z]+ [a-z]", start)
    if not ((is_sure and not is_prose) or _is_credential(name, start, is_data and not is_sure)):
        return None
    scheme = _SCHEME.match(start)
    # Cookies are a list, and so are the parameters of some schemes.
    has_parameters = scheme and re.match(r'\w++=[\w"\\]', start[scheme.start(1) :])
    if has_parameters or name.lower().endswith("cookie"):
        return _run_of(_LINE, text, at)
    return at, _run_of(_WORD, text, at + (scheme.start(1) if scheme else 0))[1]


def _is_credential(name: str, value: str, is_data: bool) -> bool:
    """Whether a value that begins so is one, where its name leaves that open."""
    word = value[slice(*_run_of(_WORD, value, 0))]
    is_cookie = "cookie" in name.lower() and "=" in word
    return is_cookie or is_authorization(name, value) or (not is_data and _looks_random(word))


def _run_of(pattern: re.Pattern[str], text: str, at: int) -> _Span:
    found = pattern.match(text, at)
    return at, at + len(found[0].rstrip(_PUNCTUATION) if found else "")


def _quoted(text: str, at: int) -> _Span | None:
    """Finds what is inside the quotes that open here. A text that was cut may not close them."""
    if not (opening := _QUOTE.match(text, at)):
        return None
    inside = _inside(opening[1]).match(text, opening.end())
    return inside.span() if inside else None


@lru_cache(maxsize=16)
def _inside(quote: str) -> re.Pattern[str]:
    # The quote has backslashes of its own in the repr of a repr, or in JSON that holds JSON.
    backslash = re.escape("\\" * 2 * len(quote))
    return re.compile(rf"(?:{backslash}|(?!{re.escape(quote)})(?:\\++[\"']?|[^\\\n]))*+")
