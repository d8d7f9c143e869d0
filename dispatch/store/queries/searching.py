"""Finds cards by what they hold."""

import json

from sqlalchemy import JSON, ColumnElement, Connection, Text, cast, func, or_, type_coerce

from dispatch.store.tables import cards

# The rest of a spec is the same for every item of a fan-out, so it tells none apart.
_PLACES = ((cards.c.spec, "item"), (cards.c.result, "summary"), (cards.c.error, "message"))


def holds(connection: Connection, words: str) -> ColumnElement[bool]:
    """Whether the words are in a card's item, summary or error."""
    # JSON is stored as ASCII, so the database can ignore the case of no other letter.
    cases = (words, words.lower(), words.upper(), words.capitalize(), words.title())
    spellings = {json.dumps(each)[1:-1].lower() for each in cases}
    return or_(
        *(
            _member_contains(connection, type_coerce(column, Text), key, spelling)
            for column, key in _PLACES
            for spelling in sorted(spellings)
        )
    )


def _member_contains(
    connection: Connection, document: ColumnElement[str], key: str, spelling: str
) -> ColumnElement[bool]:
    # Parsing is slower than matching, so only documents that have the words somewhere are parsed.
    if connection.dialect.name == "sqlite":
        # With two paths the result is a JSON list, so text in it keeps its escapes.
        listed = func.json_extract(document, f"$.{key}", f"$.{key}", type_=Text)
        member = func.nullif(listed, "[null,null]", type_=Text)
        # SQLite's LIKE ignores case by itself.
        return document.contains(spelling, autoescape=True) & member.contains(spelling, autoescape=True)
    is_anywhere = document.icontains(spelling, autoescape=True)
    # PostgreSQL refuses the escapes of NUL and of half a character, so it is shown no \u at all.
    readable = cast(func.replace(document, "\\u", "\\/u"), JSON)
    as_text = cast(readable.op("->")(cast(key, Text)), Text)
    return is_anywhere & as_text.icontains(spelling.replace("\\u", "\\/u"), autoescape=True)
