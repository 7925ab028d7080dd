"""Words that programmers use for one another, so that "delete a folder" finds `remove_dir`."""

from shadowd.index.query import Term, stem

MIN_ABBREVIATION = 3

_GROUPS = """
    add append attach insert push put register; remove delete del drop discard erase strip detach clear unset;
    create make new build construct generate gen init; get fetch retrieve read load obtain;
    find lookup look search locate resolve; check validate verify ensure reject;
    convert to cast coerce transform turn; parse decode deserialize unmarshal extract;
    encode serialize marshal dump format; write save store persist emit output;
    print show display render echo; run execute exec invoke call dispatch; start begin launch spawn open;
    stop end finish terminate kill close shutdown cancel abort; send post transmit; receive recv;
    set assign configure apply; update change modify edit; copy clone duplicate dup;
    merge combine join concat; split separate tokenize; compare cmp equal eq; sort order;
    choose select pick; compute calculate calc; wait block poll sleep; handle process;
    error err exception failure fail; raise throw; length len size; number num count numeric;
    integer int; string str text; directory dir folder; argument arg parameter param; option opt flag;
    config configuration setting preference; message msg; context ctx; function func fn;
    callback cb hook handler;
    command cmd; request req; response res resp reply; database db; dictionary dict map hash;
    list array slice vector vec; buffer buf; source src; destination dest dst; temporary temp tmp;
    url uri; address addr; password passwd; maximum max; minimum min; previous prev; character char;
    environment env; variable var; value val; index idx; pointer ptr; package pkg; manager mgr; unsigned uint
"""
_BY_STEM = {
    stem(word): [other for other in group if other != word]
    for group in map(str.split, _GROUPS.split(";"))
    for word in group
}


def synonyms(term: Term) -> list[str]:
    return _BY_STEM.get(term.stem, [])


def abbreviations(term: Term) -> tuple[str, ...]:
    """The synonyms that it begins with. Names run these together, as in `envvar`."""
    return tuple(
        word for word in synonyms(term) if len(word) >= MIN_ABBREVIATION and term.word.startswith(word)
    )
