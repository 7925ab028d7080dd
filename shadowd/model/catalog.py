"""What is known of a model: its window, the output limit that suits it, and its price."""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import anyio.to_thread

from shadowd.config.providers import Price
from shadowd.jsonbytes import Json
from shadowd.model.providers import Route
from shadowd.model.reply import Reply

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

MAX_DEFAULT_WINDOW = 200_000  # Past this, tokens often cost more, and answers get worse.
DEFAULT_MAX_TOKENS = 16_000
# By the first pattern that the name matches. Models that think do so inside this limit.
_MAX_TOKENS = {
    r"claude-3-(haiku|sonnet|opus)|gpt-3\.5|gpt-4(-turbo|-\d+|$)|gpt-4o-2024-05": 4096,
    r"claude-3[-.]5|gemini-(1\.|2\.0)|^deepseek-chat": 8192,
    r"gpt-4o|gpt-[\d.]+-chat": DEFAULT_MAX_TOKENS,
    r"claude-opus-4([-.][01]\b|-2025|$)|gpt-4\.1": 32_000,
    r"claude-|gpt-[5-9]|(^|/)o[134]\b|gemini-|^deepseek-(reasoner|flash|v[4-9]-\w+)$": 64_000,
}
# These models run only at their makers', so behind any gateway they have their list price.
_MAKERS = {"claude-": "anthropic", r"gpt-\d|o[134]\b": "openai", "gemini-": "google", "grok-": "x-ai"}
_PRICE_LISTS = {"gemini": "google"} | {
    name: name for name in ("anthropic", "openai", "azure", "openrouter", "deepseek", "groq", "mistral")
}


@dataclass(frozen=True)
class Listing:
    """A model's entry in genai-prices."""

    provider: "Provider"
    model: "ModelInfo"


@dataclass(frozen=True)
class Pricing:
    """Works out what replies cost: by `config.yaml`, else the endpoint's own figure, else the list price."""

    configured: Price
    listing: Listing | None
    endpoint_reports: bool

    @property
    def known(self) -> bool:
        return self._is_configured or self.endpoint_reports or self.listing is not None

    @property
    def _is_configured(self) -> bool:
        return self.configured.input is not None and self.configured.output is not None

    def cost(self, reply: Reply, own_usage: Json) -> float | None:
        """In US dollars, or None if that is unknown, as when the endpoint counted nothing."""
        read, written = reply.tokens("cache_read_input_tokens"), reply.tokens("cache_creation_input_tokens")
        output, price = reply.tokens("output_tokens"), self.configured
        if self._is_configured and reply.input_tokens:
            counts = (reply.tokens("input_tokens"), output, read, written)
            rates = (price.input, price.output, price.cache_read, price.cache_write)
            usual = price.input or 0
            return (
                sum(n * (usual if rate is None else rate) for n, rate in zip(counts, rates, strict=True))
                / 1e6
            )
        if (reported := _reported_cost(own_usage)) is not None:
            return reported
        if not (self.listing and reply.input_tokens):
            return None
        from genai_prices import Usage

        match reply.usage.get("cache_creation"):
            case {"ephemeral_1h_input_tokens": int(long_lived)} if 0 < long_lived <= written:
                dearer = {"cache_write_1h_tokens": long_lived}
            case _:
                dearer = {}
        usage = Usage(
            input_tokens=reply.input_tokens,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            **dearer,
        )
        return float(self.listing.model.calc_price(usage, self.listing.provider).total_price)


async def look_up(name: str, route: Route) -> Listing | None:
    """Loading the list takes a third of a second, so it is not done for a model that cannot be in it."""
    bare = name.lower().rpartition("/")[2]
    maker = next((maker for pattern, maker in _MAKERS.items() if re.match(pattern, bare)), None)
    price_list = _PRICE_LISTS.get(route.vendor or "")
    if not (maker or price_list or route.url.startswith("https:")):
        return None
    prices = _prices() if _prices.cache_info().currsize else await anyio.to_thread.run_sync(_prices)
    by_url = next((each.id for each in prices.providers if re.match(each.api_pattern, route.url)), None)
    for provider, model in ((by_url or price_list, name), (maker, bare), (maker, bare.replace(".", "-"))):
        try:
            if provider:
                return Listing(*prices.find_provider_model(model, None, provider, None))
        except LookupError:
            continue
    return None


def default_limits(name: str, listing: Listing | None) -> tuple[int, int]:
    """The window and the output limit."""
    window = min((listing and listing.model.context_window) or MAX_DEFAULT_WINDOW, MAX_DEFAULT_WINDOW)
    limits = (limit for pattern, limit in _MAX_TOKENS.items() if re.search(pattern, name.lower()))
    return window, min(next(limits, DEFAULT_MAX_TOKENS), window // 3)


def _reported_cost(usage: Json) -> float | None:
    """OpenRouter's figure. With the user's own key for the vendor, that bills its part separately."""
    parts = [usage.get("cost")]
    match usage:
        case {"is_byok": True, "cost_details": {"upstream_inference_cost": upstream}}:
            parts.append(upstream or 0)
    sound = [part for part in parts if isinstance(part, int | float) and 0 <= part < 1e9]
    return float(sum(sound)) if sound == parts else None


@cache
def _prices() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()
