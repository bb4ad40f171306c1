"""Values to bytes and back: equal and of the same type, or refused with the bad part's path."""

from skipper_engine.codec import blob, failures
from skipper_engine.codec.converters import Converter, converter_of
from skipper_engine.codec.failures import Failure
from skipper_engine.codec.hints import bare, class_hints, is_typed_dict
from skipper_engine.codec.layouts import record_fields
from skipper_engine.codec.masking import Fields, masked
from skipper_engine.codec.secrets import ask as guard_secrets
from skipper_engine.codec.secrets import named_in as secret_in
from skipper_engine.codec.signatures import Signature
from skipper_engine.codec.values import ValueCodec
