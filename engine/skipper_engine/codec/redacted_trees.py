"""Masks the credentials in the values that an error holds.

Workflow code catches these values and acts on them. So only what is surely a credential is
masked, and every collection keeps all of its entries.
"""

import re
from collections import Counter
from collections.abc import Sequence

from skipper_engine.codec import credential_names as names
from skipper_engine.codec import tags
from skipper_engine.codec.blob import pack
from skipper_engine.codec.credentials import MASK, is_authorization, redact, redact_data
from skipper_engine.codec.layouts import SECRET_FIELD
from skipper_engine.codec.tags import Tree

# An error's message is made of its arguments, which have no name, or of these attributes.
_FOR_PEOPLE = ("", "message", "msg")
# A mapping that has one of these keys holds headers, whatever it is called.
_HEADERS = {"user-agent", "accept-encoding", "content-type", "content-length"}


def redact_tree(tree: Tree, name: str = "") -> Tree:
    """Gives a masked copy of the same types. `name` is that of the attribute that holds it."""
    if type(tree) is str and name in _FOR_PEOPLE:
        return redact(tree)
    if name == "__notes__" and type(tree) is list and tree[0] == tags.LIST:
        return [tags.LIST, *map(redact_tree, tree[1:])]
    return _walk(tree, name, False)


def _walk(tree: Tree, name: str, is_secret: bool, suffix: str = "") -> Tree:
    """Masks a tree, and with `is_secret` all its texts. Each text that changes gets `suffix`."""
    kind = type(tree)
    if kind is str:
        is_secret = is_secret or names.is_secret(name) or is_authorization(name, tree)
        clean = MASK if is_secret and tree else redact_data(tree)
        return tree if clean == tree else clean + suffix
    if kind is bytes:
        return _walk(tree.decode("latin-1"), name, is_secret, suffix).encode("latin-1")
    if kind is dict:
        return dict(_pairs(list(tree), list(tree.values()), name, is_secret, suffix))
    if kind is not list:
        return tree
    tag, *parts = tree
    if tag in (tags.DICT, tags.ORDERED_DICT, tags.COUNTER):
        pairs = _pairs(parts[::2], parts[1::2], name, is_secret, suffix)
        return [tag, *(part for pair in pairs for part in pair)]
    if tag in (tags.SET, tags.FROZENSET):
        return [tag, *_distinct(parts, is_secret, suffix)]
    if tag in (tags.LIST, tags.TUPLE) and len(parts) == 2 and _is_secret_in(name, _name(parts[0])):
        return [tag, parts[0], _walk(parts[1], "", True, suffix)]
    if tag in (tags.LIST, tags.TUPLE, tags.DEQUE):
        # A list under `password` has a form's complaints about it, and not the password.
        inner = "" if names.is_secret(name) else name
        return [tag, *(_walk(part, inner, is_secret, suffix) for part in parts)]
    if tag == tags.BYTEARRAY:
        return [tag, *(_walk(part, name, is_secret, suffix) for part in parts)]
    if tag in (tags.OBJECT, tags.ADAPTED, tags.SUBCLASS, tags.CONVERTED):
        return [tag, parts[0], *(_walk(part, name, is_secret, suffix) for part in parts[1:])]
    return tree


def _pairs(
    keys: Sequence[Tree], values: Sequence[Tree], holder: str, is_secret: bool, suffix: str
) -> list[tuple[Tree, Tree]]:
    named = [_name(key) for key in keys]
    are_all_secret = is_secret or holder.lower() == "cookies"
    secret = {name for name in named if are_all_secret or _is_secret_in(holder, name)}
    secret.add(SECRET_FIELD)
    if not _HEADERS.isdisjoint(map(str.lower, named)):
        secret.update(filter(_is_secret_beside_headers, named))
    return [
        (key, _walk(value, name, name in secret, suffix))
        for key, name, value in zip(_distinct(keys, False, suffix), named, values, strict=True)
    ]


def _distinct(members: Sequence[Tree], is_secret: bool, suffix: str) -> list[Tree]:
    """Masks keys or members of a set, numbering those that would become equal, as `*** (2)`."""
    cleaned = [_walk(member, "", is_secret, suffix) for member in members]
    originals = [pack(member) for member in members]
    changed = [at for at, original in enumerate(originals) if pack(cleaned[at]) != original]
    taken = set(originals)
    numbers: Counter[bytes] = Counter()
    for at in changed:
        alike = pack(cleaned[at])
        while pack(cleaned[at]) in taken:
            numbers[alike] += 1
            cleaned[at] = _walk(members[at], "", is_secret, f"{suffix} ({numbers[alike] + 1})")
        taken.add(pack(cleaned[at]))
    return cleaned


def _is_secret_in(holder: str, key: str) -> bool:
    """Whether the key is that of a secret header or URL parameter, in a collection of this name."""
    if holder.lower().endswith("query_params"):
        return names.is_secret_parameter(key)
    if holder.lower().endswith(("headers", "hdrs")):
        return names.is_suspect(key)
    return names.is_secret_header(key)


def _is_secret_beside_headers(key: str) -> bool:
    """Whether the key is a secret header. A file's `token` beside its `content-type` is none."""
    return key.lower() in ("authorization", "cookie") or ("-" in key and names.is_suspect(key))


def _name(key: Tree) -> str:
    """Gives the key if it looks like a name, and "" for anything else, such as a URL."""
    text = key.decode("latin-1") if type(key) is bytes else key
    return text if type(text) is str and re.fullmatch(r"[\w.-]{1,64}", text) else ""
