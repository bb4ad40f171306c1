"""Finding credentials in text and in stored trees, and putting a mask in their place.

A credential is known by where it stands: in a URL, in a header, or beside a name such as
`password`. Every pattern takes linear time, because an error may quote whatever a server sent.
"""

import re
from base64 import b64decode
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

from skipper_engine.codec import tags
from skipper_engine.codec.tags import Tree

MASK = "***"


class _Name(IntEnum):
    """How surely a name stands for a credential."""

    ORDINARY = 0
    # It does in a URL's query, as `key` and `sig` do.
    IN_A_QUERY = 1
    # It may be the app's own data, as a card's `token` or a payment's `authorization` is.
    AMBIGUOUS = 2
    SECRET = 3
    # It is secret, and is written as only a header's name is.
    HEADER = 4


# These match the end of a name, in lower case and without its separators.
_HARMLESS = re.compile(
    r"(idempoten(cy|t)(key|token)|(page|next|continuation|pagination|sync|clientrequest)token)$"
)
_SECRET = re.compile(
    r"(pass(word|wd|phrase)|pwd|secret|credentials?|accesskeyid"
    r"|(api|app|application|access|account|auth|consumer|functions|license|master|private"
    r"|secret|signing|subscription)key"
    r"|(access|api|auth|bearer|bot|csrf|oauth|private|refresh|security|session|xsrf)token)$"
)
_AMBIGUOUS = re.compile(r"(token|authorization|authentication|auth|cookies?|signature|jwt)$")
_IN_A_QUERY = re.compile(
    r"^(key|sig|pass|pw|sid|appid|ticket|hmac|otp)$|(sessionid|sessid|assertion|verifier)$"
)
_AS_A_HEADER = re.compile(
    r"(?i:x-.*|set-cookie|proxy-authorization)|HTTP_.*|Cookie|[A-Z]\w*+(-[A-Z]\w*+)++"
)
_COMMON_HEADERS = {"host", "accept", "user-agent", "content-type", "content-length"}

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
_USERINFO = re.compile(
    r"""(:(?:\\{0,7}+/){2})(?:
        # A password may hold a raw slash or at sign. Digits alone before a slash are a port.
        [^\s/?\#"'<>:\[\\]*+:(?!\d*+(?:[/?\#,;'\\]|\s|$))(?:(?!://)[^\s"<>@]){0,512}+@
        (?:(?:(?!://)[^\s"'<>@?,]){0,128}+(?<!/)@)*+
      | (?:[^\s/?\#"<>@,\\]*+@)++
    )""",
    re.VERBOSE,
)
# In each of these, the first group stays and the rest of the match is the credential.
_KNOWN_PLACES = [
    re.compile(pattern)
    for pattern in (
        # Webhooks. No host is named, because urllib3 prints a path without it.
        r"(/(?:services|workflows|triggers)/[TE][A-Z0-9]{6,}+/[A-Z0-9]{6,}+/)[\w/]++",  # Slack
        r"(/bot)\d{5,}+(?::|%3[Aa])[\w-]{20,}+",  # Telegram
        r"(/api/(?:v\d++/)?webhooks/\d{10,}+/)[\w-]{20,}+",  # Discord
        r"(/IncomingWebhook/)[\w/-]{20,}+",  # Teams
        r"(/hooks/catch/\d++/)\w++",  # Zapier
        r"(/with/key/)[\w-]{16,}+",  # IFTTT
        # urllib takes the password of a URL for its port.
        r"((?:nonnumeric port|int\(\) with base 10): \\{0,7}+['\"])[^\s@]{1,512}+(?=@)",
        # A URL that is quoted inside another one.
        r"(%3[Aa]%2[Ff]%2[Ff])(?:[\w.~-]|%(?!2[Ff]|40)){1,512}+(?=%40)",
    )
]
_BARE_HEADER = re.compile(r"(Bearer|Basic) ([\w.~+/=-]{8,}+)")
# Clients quote a header that they refuse, as for a key that was read with its newline.
_REFUSED_HEADER = re.compile(r"(?:header value:? |Header part \()(?=b?\\{0,7}+['\"])")
_NESTED_PARAMETER = re.compile(r"(%3[Ff]|%26)([\w.-]{1,64}+)(%3[Dd])(?:[\w.~-]|%(?!26))++")
_PARAMETER = re.compile(
    r"(\?|&amp;|&|\\u0026|;(?=jsessionid))((?:[\w.\[\]-]|%5[BDbd]){1,64}+)=([^\s\"'\\<>&#?]++)"
)
# A name and what joins it to its value: `name=`, `Name: `, `'name': ` or `('name', `.
_NAMED = re.compile(
    r"(?:(?<![\w\\-])|(?<=\\[rn]))\\?+([\w-]{3,64}+)(?![\w-])"
    r"(?:\\{0,7}+[\"'](?P<quoted>[:,]) ?+|(?P<bare>=|: ?+))"
)


def redact(text: str) -> str:
    """The text with a mask in place of each credential. Redacting it again changes nothing."""
    if "@" in text:
        text = _USERINFO.sub(rf"\1{MASK}@", text)
    for place in _KNOWN_PLACES:
        text = place.sub(rf"\1{MASK}", text)
    text = _NESTED_PARAMETER.sub(_nested_parameter, text)
    text = _PARAMETER.sub(_parameter, text)
    text = _mask_after(_REFUSED_HEADER, lambda found: _quoted(found.string, found.end()), text)
    text = _mask_after(_NAMED, _named_value, text)
    return _BARE_HEADER.sub(_bare_header, text)


def redact_tree(tree: Tree, name: str = "") -> Tree:
    """A copy of a stored value, of the same types. `name` is that of the attribute it is from."""
    return _walk(tree, name, _kind(name) >= _Name.SECRET)


@lru_cache(maxsize=1024)
def _kind(name: str) -> _Name:
    letters = re.sub("[^a-z]", "", name[-64:].lower())
    if _HARMLESS.search(letters):
        return _Name.ORDINARY
    is_secret = _SECRET.search(letters)
    if is_secret or _AMBIGUOUS.search(letters):
        if _AS_A_HEADER.fullmatch(name) or (is_secret and "-" in name.strip("-")):
            return _Name.HEADER
        return _Name.SECRET if is_secret else _Name.AMBIGUOUS
    if name.lower().startswith("x-") and letters.endswith("key"):
        return _Name.HEADER
    return _Name.IN_A_QUERY if _IN_A_QUERY.search(letters) else _Name.ORDINARY


def _looks_random(word: str) -> bool:
    """Whether it is unlike a word of a sentence."""
    has_digit, has_letter = re.search(r"\d", word), re.search("[A-Za-z]", word)
    is_mixed = word[1:] not in (word[1:].lower(), word[1:].upper())
    return len(word) >= 20 or (len(word) >= 8 and bool((has_digit and has_letter) or is_mixed))


def _parameter(found: re.Match[str]) -> str:
    lead, name, whole = found.groups()
    value = whole.rstrip(_PUNCTUATION)
    # A long `code` is OAuth's, or the key of an Azure function. A short one is the app's.
    is_secret = _kind(re.sub("%5[BDbd]", "", name)) or (name == "code" and len(value) >= 20)
    if not is_secret or not value or value.startswith("{"):  # a template, in a line of source
        return found[0]
    return f"{lead}{name}={MASK}{whole[len(value) :]}"


def _nested_parameter(found: re.Match[str]) -> str:
    return "".join((*found.groups(), MASK)) if _kind(found[2]) else found[0]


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


def _named_value(found: re.Match[str]) -> _Span | None:
    name, text, at = found[1], found.string, found.end()
    kind = _kind(name)
    if kind < _Name.AMBIGUOUS:
        return None
    # What stays is judged by its start alone, so that no text is read over and over.
    start = text[at : at + 100]
    is_header = kind is _Name.HEADER or name == "Authorization"
    if found["quoted"] == "," and not (is_header or name.lower() in ("authorization", "cookie")):
        return None  # a list of names
    if quote := _QUOTE.match(start.removeprefix("[")):
        value = quote.string[quote.end() :]
        is_secret = is_header or kind is _Name.SECRET or _is_credential(name, value)
        return _quoted(text, at + start.startswith("[")) if is_secret else None
    if found["quoted"] or start.startswith(("{", "(", "[", MASK, "None", "=")):
        return None
    if found["bare"] == "=":
        is_secret = kind >= _Name.SECRET or _is_credential(name, start)
    else:
        is_secret = kind is _Name.HEADER or _is_credential(name, start)
    if not is_secret:
        return None
    scheme = _SCHEME.match(start)
    # Cookies are a list, and so are the parameters of some schemes.
    has_parameters = scheme and re.match(r'\w++=[\w"\\]', start[scheme.start(1) :])
    if has_parameters or name.lower().endswith("cookie"):
        return _run_of(_LINE, text, at)
    return at, _run_of(_WORD, text, at + (scheme.start(1) if scheme else 0))[1]


def _is_credential(name: str, value: str) -> bool:
    """Whether a value that begins so is one, where its name leaves that open."""
    word = value[slice(*_run_of(_WORD, value, 0))]
    is_cookie = "cookie" in name.lower() and "=" in word
    return is_cookie or _has_a_scheme(name, value) or _looks_random(word)


def _has_a_scheme(name: str, value: str) -> bool:
    scheme = _SCHEME.match(value)
    return scheme is not None and (name.lower() == "authorization" or _looks_random(scheme[1]))


def _run_of(pattern: re.Pattern[str], text: str, at: int) -> _Span:
    found = pattern.match(text, at)
    return at, at + len(found[0].rstrip(_PUNCTUATION) if found else "")


def _quoted(text: str, at: int) -> _Span | None:
    """What is inside the quotes that open here. A text that was cut short may not close them."""
    if not (opening := _QUOTE.match(text, at)):
        return None
    inside = _inside(opening[1]).match(text, opening.end())
    return inside.span() if inside else None


@lru_cache(maxsize=16)
def _inside(quote: str) -> re.Pattern[str]:
    # The quote has backslashes of its own in the repr of a repr, or in JSON that holds JSON.
    backslash = re.escape("\\" * 2 * len(quote))
    return re.compile(rf"(?:{backslash}|(?!{re.escape(quote)})(?:\\++[\"']?|[^\\\n]))*+")


def _walk(tree: Tree, name: str, is_secret: bool) -> Tree:
    kind = type(tree)
    if kind is str:
        is_secret = is_secret or (_kind(name) is _Name.AMBIGUOUS and _has_a_scheme(name, tree))
        return MASK if is_secret and tree else redact(tree)
    if kind is bytes:
        return _walk(tree.decode("latin-1"), name, is_secret).encode("latin-1")
    if kind is dict:
        return dict(_pairs(list(tree.items()), name, is_secret))
    if kind is not list:
        return tree
    tag, *parts = tree
    if tag in (tags.DICT, tags.ORDERED_DICT, tags.COUNTER):
        pairs = _pairs(list(zip(parts[::2], parts[1::2], strict=True)), name, is_secret)
        return [tag, *(part for pair in pairs for part in pair)]
    if tag in (tags.LIST, tags.TUPLE) and len(parts) == 2 and _is_header(_text(parts[0]), name):
        return [tag, parts[0], _walk(parts[1], "", True)]
    if tag in (tags.LIST, tags.TUPLE, tags.SET, tags.FROZENSET, tags.DEQUE, tags.BYTEARRAY):
        return [tag, *(_walk(part, name, is_secret) for part in parts)]
    if tag in (tags.OBJECT, tags.ADAPTED):
        return [tag, parts[0], *(_walk(part, name, is_secret) for part in parts[1:])]
    return tree


def _pairs(pairs: list[tuple[Tree, Tree]], name: str, is_secret: bool) -> list[tuple[Tree, Tree]]:
    keys = [_text(key) for key, _ in pairs]
    if not _COMMON_HEADERS.isdisjoint(map(str.lower, keys)):
        name = "headers"
    is_secret = is_secret or name.lower().endswith("cookies")
    is_query = name.lower().endswith(("query", "query_params")) or name == "params"
    least = _Name.IN_A_QUERY if is_query else _Name.SECRET
    return [
        (
            _walk(key, "", False),
            _walk(value, text, is_secret or _kind(text) >= least or _is_header(text, name)),
        )
        for text, (key, value) in zip(keys, pairs, strict=True)
    ]


def _is_header(key: str, holder: str) -> bool:
    """Whether the key names a secret header, in a collection that goes by the name `holder`."""
    if holder.lower().endswith(("headers", "hdrs")):
        return _kind(key) >= _Name.AMBIGUOUS
    return _kind(key) is _Name.HEADER or key == "Authorization"


def _text(key: Tree) -> str:
    """A key as a name. Whatever has other characters, such as a URL, is no name."""
    text = key.decode("latin-1") if type(key) is bytes else key
    return text if type(text) is str and re.fullmatch(r"[\w.-]{1,64}", text) else ""
