"""`search_code`: ranked search over a project's code and text."""

from typing import Literal

from pydantic import Field

from shadowd.index import search
from shadowd.service import Caller, Service
from shadowd.validation import Model, OsText
from shadowd.workspace.answers import Answer, MaxHits, with_note
from shadowd.workspace.paths import inside, shown
from shadowd.workspace.registry import index_for

DEFAULT_HITS = 10


class SearchArguments(Model):
    query: OsText
    path: OsText | None = Field(None, description="Only this file or folder")
    max_hits: MaxHits | None = None


class SearchHit(Model):
    path: OsText
    start_line: int
    end_line: int
    score: float
    excerpt: str


class SearchResult(Answer):
    hits: list[SearchHit]
    mode: Literal["keyword", "hybrid"]


async def _search(arguments: SearchArguments, caller: Caller) -> SearchResult:
    index = await index_for(caller)
    within = inside(index.root, caller.cwd, arguments.path) if arguments.path else ""
    found, state = await index.ask(search.search, arguments.query, within, arguments.max_hits or DEFAULT_HITS)
    hits = [
        SearchHit(
            path=shown(index.root, chunk.path, caller.cwd),
            start_line=chunk.start_line,
            end_line=chunk.end_line,
            score=round(score, 4),
            excerpt=excerpt,
        )
        for chunk, score, excerpt in found
    ]
    return SearchResult(hits=hits, mode="keyword", complete=state.complete, note=state.note)


def _render(result: SearchResult) -> str:
    blocks = (
        f"{hit.path}:{hit.start_line}-{hit.end_line}\n  " + hit.excerpt.replace("\n", "\n  ")
        for hit in result.hits
    )
    return with_note(blocks, "No matches.", result)


SEARCH = Service(
    method="code.search",
    tool="search_code",
    description="Find the code most relevant to a question, keywords or a name. Ranked, with excerpts. "
    "For every match of an exact text, use Grep.",
    arguments=SearchArguments,
    result=SearchResult,
    run=_search,
    render=_render,
)
