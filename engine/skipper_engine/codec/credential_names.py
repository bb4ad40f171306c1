"""Says which names stand for credentials. A secret name always does, and a suspect one may."""

import re
from functools import lru_cache

# These match a name in lower case, with only its letters left.
_SECRET = re.compile(
    r"(pass(word|wd|phrase)|secret|(api|private|secret(access)?|signing)key(base)?"
    r"|(access|api|auth|bearer|private|refresh)token)$"
)
_SUSPECT = re.compile(
    r"secret|(.key|keyid|token|pass|pwd?|credentials?|auth(orization|entication)?|cookies?|jwt"
    r"|signature|hmac|sess(ion)?id|assertion|verifier|(access|auth|pass|security)code)$"
    r"|^(api)?(sig|sign|otp)$"
)
_HARMLESS = re.compile(
    r"(idempoten(cy|t)|page|next|continuation|pagination|sync|clientrequest|sort|routing)"
    r"(key|token)$"
)
# Outside a URL's query, these are too common to suspect.
_IN_A_QUERY = ("key", "sid", "appid", "ticket")
_AS_A_HEADER = re.compile(
    r"(?i:x-.*|set-cookie|proxy-authorization)|HTTP_.*|Cookie|[A-Z]\w*+(-[A-Z]\w*+)++"
)


def is_secret(name: str) -> bool:
    """Whether it can mean nothing else, as with `password` and `api_key`."""
    return bool(_SECRET.search(_letters(name)))


@lru_cache(maxsize=1024)
def is_suspect(name: str) -> bool:
    """Whether it may be a credential, or else the app's data, as with `token` and `account_key`."""
    letters = _letters(name)
    return is_secret(name) or bool(_SUSPECT.search(letters) and not _HARMLESS.search(letters))


def is_secret_parameter(name: str) -> bool:
    """Whether to mask this parameter of a URL's query, where suspicion is enough."""
    return is_suspect(name) or _letters(name) in _IN_A_QUERY


def is_secret_header(name: str) -> bool:
    """Whether it is suspect, and is written as only a header's name is."""
    if name == "Authorization" or ("-" in name.strip("-") and is_secret(name)):
        return True
    return is_suspect(name) and bool(_AS_A_HEADER.fullmatch(name))


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name[-64:].lower())
