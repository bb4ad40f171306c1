"""A value is stored as a tree of msgpack types.

None, bools, 64-bit ints, floats, strings, bytes and dicts with string keys stand for themselves.
Everything else is an array that starts with one of these tags. The numbers are stored: never
reuse one.
"""

from typing import Any

Tree = Any

LIST = 0
TUPLE = 1
SET = 2
FROZENSET = 3
DICT = 4
ORDERED_DICT = 5
COUNTER = 6
DEQUE = 7
BIG_INT = 8
DECIMAL = 9
UUID = 10
DATETIME = 11
DATE = 12
TIME = 13
TIMEDELTA = 14
COMPLEX = 15
BYTEARRAY = 16
RANGE = 17
ENUM = 18
OBJECT = 19
ADAPTED = 20
CONVERTED = 21
SUBCLASS = 22
CODE = 23
