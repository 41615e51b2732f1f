"""A secret stays out of messages and outputs, however a target spells it back."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.expressions.redaction import REDACTED, Redactor

SPELLINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: quote(text, safe=""),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: repr(text.encode())[2:-1],
    lambda text: text.replace("'", "''"),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
]
secrets = st.text("abXY09 /+=%&<'\"\\é密", min_size=8, max_size=30).filter(lambda text: text == text.strip())


def knowing(*values):
    redactor = Redactor()
    for value in values:
        redactor.add(value)
    return redactor


@given(secrets, st.sampled_from(["", "\n", "\r\n"]))
def test_every_spelling_is_redacted_and_counts_as_a_leak(secret, ending):
    redactor = knowing(secret + ending)
    for spell in SPELLINGS:
        message = f"got ({spell(secret)})!"
        assert redactor.redact(message) == f"got ({REDACTED})!"
        assert redactor.leaks({"a": [message]})


@given(secrets, st.text("user", max_size=6))
def test_a_password_inside_basic_credentials_is_redacted(secret, user):
    header = base64.b64encode(f"{user}:{secret}".encode()).decode()
    left = knowing(secret).redact(header).replace(REDACTED, "")
    assert len(left) <= len(base64.b64encode(f"{user}:".encode())) + 4


@given(st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=3), st.text("ab ", max_size=30))
def test_overlapping_secrets_all_go_and_a_second_pass_changes_nothing(values, message):
    redactor = knowing(*values, "dact")
    once = redactor.redact(message)
    assert not any(value in once for value in values)
    assert redactor.redact(once) == once


@pytest.mark.parametrize(
    ("secret", "echo"),
    [
        ("postgresql://app:p%40ss-word@db/app", "p@ss-word"),
        ("postgresql://db/app?user=app&password=hunter22", "hunter22"),
        ("https://hooks.example.com/services/T0/B0/abcdef", "/services/T0/B0/abcdef"),
        ("-----BEGIN KEY-----\nMIIEvQIBADAN\nBgkqhkiG9w0B\n-----END KEY-----\n", "BgkqhkiG9w0B"),
        ("Bearer sk_live_123", "sk_live_123"),
    ],
)
def test_the_secret_parts_of_a_value_are_redacted_alone(secret, echo):
    assert knowing(secret).redact(f"bad: {echo}.") == f"bad: {REDACTED}."


def test_short_and_empty_secrets_do_not_shred_messages():
    redactor = knowing("", "\n", "a", "1", "the")
    message = "the target gave a 401 on attempt 1 at 10.0.0.1:1"
    assert redactor.redact(message) == message
    assert redactor.redact('password "the" or pin=1') == f'password "{REDACTED}" or pin={REDACTED}'
    assert redactor.redact("") == ""


def test_an_output_leaks_if_it_equals_a_secret_or_contains_a_long_one():
    redactor = knowing("admin\n", "1", "123456", "long-enough")
    for leak in ("admin", 123456, {"x-long-enough": None}):
        assert redactor.leaks(leak)
    assert not redactor.leaks(["administrator", 1, True, None, ""])


def test_values_are_redacted_in_keys_and_numbers():
    value = {"hunter22": [123456, "x hunter22", 7]}
    assert knowing("hunter22", "123456").redact_value(value) == {REDACTED: [REDACTED, f"x {REDACTED}", 7]}


LENT = "sk_live_4eC39HqLyjWDarjtT1zdp7dc9XbQ"


@pytest.mark.parametrize("known", range(12, 23))
def test_a_prober_cannot_tell_a_right_guess_at_the_next_character_from_a_wrong_one(known):
    redactor = Redactor(is_probed=True)
    redactor.add(LENT)
    for start in (0, known - 11):
        right, wrong = (f"no such team {LENT[start:known]}{guess} here" for guess in (LENT[known], "!"))
        assert ("[redacted]" in redactor.redact(right)) == ("[redacted]" in redactor.redact(wrong))
        assert redactor.leaks_part(right) == redactor.leaks_part(wrong)
    assert redactor.redact(f"got {LENT[: known + 1]} here") == "got [redacted] here"


def test_a_long_part_is_hidden_from_a_prober_all_the_same():
    redactor = Redactor(is_probed=True)
    redactor.add(LENT)
    assert redactor.redact(f"bad key {LENT[3:30]}... given") == "bad key [redacted] given"
    assert redactor.leaks_part(LENT[3:30])


def test_no_other_spelling_or_wrapping_gives_a_prober_a_second_set_of_blocks():
    redactor = Redactor(is_probed=True)
    for secret in (f"Key {LENT}", LENT, f"https://admin:{LENT}@api.test"):
        redactor.add(secret)
    blocks = {LENT[start : start + 12] for start in (0, 12, 24)}
    for text in (f"Key {LENT}", f"https://admin:{LENT}@", base64.b64encode(LENT.encode()).decode()):
        for run in (text[start : start + 12] for start in range(len(text) - 11)):
            assert (redactor.redact(run) != run) == redactor.leaks_part(run) == (run in blocks)


@pytest.mark.parametrize("is_probed", [False, True])
def test_what_one_redactor_learns_later_stays_out_of_another_that_began_alike(is_probed):
    text = "common-secret-0123 later-secret-4567"
    first, second = Redactor(is_probed=is_probed), Redactor(is_probed=is_probed)
    for redactor in (first, second):
        redactor.add("common-secret-0123")
        assert redactor.redact(text) == f"{REDACTED} later-secret-4567"
    first.add("later-secret-4567")
    assert first.redact(text) == f"{REDACTED} {REDACTED}"
    assert second.redact(text) == f"{REDACTED} later-secret-4567"
