import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.files.text import decode, is_binary


@pytest.mark.parametrize(
    ("words", "codec"),
    [
        ("naïve 日本語 🎉", "utf-8"),
        ("naïve 日本語 🎉", "utf-8-sig"),
        ("naïve 日本語 🎉", "utf-16"),
        ("naïve 日本語 🎉", "utf-32"),
        ("café", "latin-1"),
        ("élèves", "latin-1"),
        ("Übergröße ändern", "latin-1"),
        ("Größe, año, coração, ±5 °C", "latin-1"),
        ("“don’t” l’école — 5 €", "cp1252"),
        ("Acme™ isn’t", "cp1252"),
        ("日本語", "shift_jis"),
        ("テスト", "shift_jis"),
        ("表示", "shift_jis"),
        ("の", "cp932"),
        ("設定を読み込む", "shift_jis"),
        ("設定を読み込む", "euc_jp"),
        ("Привет, мир, это тест", "cp1251"),
        ("这是一个测试文件", "gbk"),
        ("读取配置", "gbk"),
        ("Błąd połączenia", "cp1250"),
        ("chyba při čtení", "cp1250"),
        ("© 2020 José", "latin-1"),
        ("naïve", "latin-1"),
        ("안녕하세요 세계", "euc_kr"),
    ],
)
def test_a_source_file_with_a_few_foreign_words_is_decoded(words, codec):
    text = f"import os\r\n# {words}\r\nx = 1\r\n"
    assert decode(text.encode(codec)) == text
    assert not is_binary(text.encode(codec))


def test_a_declared_encoding_is_believed():
    text = "#!/usr/bin/env python\n# -*- coding: iso-8859-2 -*-\ncity = 'Łódź'\n"
    assert decode(text.encode("iso-8859-2")) == text


def test_a_stray_byte_does_not_garble_a_utf8_file():
    assert decode("déjà vu ".encode() + b"\xff") == "déjà vu \ufffd"
    assert decode(b"\xff diff") == "\ufffd diff"


@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xff\xfe\0\0"]), st.binary())
def test_any_bytes_decode_to_text_that_can_be_sent(mark, data):
    assert not any("\ud800" <= character <= "\udfff" for character in decode(mark + data))
