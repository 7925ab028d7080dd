import pytest

from shadowd.model.failures import http_error

NOW = 1_445_412_470  # Ten seconds before the date below.


@pytest.mark.parametrize(
    ("status", "headers", "body", "transient"),
    [
        *((status, {}, "", True) for status in (408, 409, 429, 500, 529)),
        *((status, {}, "", False) for status in (200, 301, 400, 401, 404)),
        (400, {"x-should-retry": "true"}, "", True),
        (503, {"x-should-retry": "false"}, "", False),
        (429, {}, '{"error": {"message": "You have reached your monthly spend limit"}}', False),
        (500, {}, '{"type": "exceed_context_size_error"}', False),
    ],
)
def test_which_errors_are_worth_retrying(status, headers, body, transient):
    assert http_error(status, headers, body, NOW).transient is transient


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "90"}, 90),
        ({"retry-after": "9", "retry-after-ms": "20"}, 0.02),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 10),
        *(({"retry-after": junk}, 4) for junk in ("soon", "nan", "-1", "")),
    ],
)
def test_the_wait_is_what_the_server_asks(headers, seconds):
    assert http_error(429, headers, "", NOW).wait_before(attempt=3) == seconds


def test_otherwise_the_wait_doubles_up_to_thirty_seconds():
    assert [http_error(500, {}, "", NOW).wait_before(n) for n in range(1, 8)] == [1, 2, 4, 8, 16, 30, 30]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, '{"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}'),
        (400, '{"error": {"code": "context_length_exceeded"}}'),
        (400, "This model's maximum context length is 8 tokens"),
        (400, '{"error": {"type": "exceed_context_size_error"}}'),
        (413, "<html>"),
    ],
)
def test_each_dialect_of_overflow_is_recognised(status, body):
    assert http_error(status, {}, body, NOW).cause == "overflow"
