"""Sealing stores the index's keys with one function, and queries look them up with another."""

from kubetide.journal.sqlite.schema import short_key, short_keys


def test_keys_made_together_equal_those_made_one_by_one():
    terms = ["", "BackOff", "shop/cart", "größe", "a\0b"]
    assert short_keys("reason", terms) == [short_key("reason", term) for term in terms]
