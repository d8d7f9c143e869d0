"""What can be told of JSON text without parsing it. Runners import this: standard library only."""

import re
from itertools import islice

# One that is not closed ends with its line.
STRING = r'"(?>[^"\\\n]|\\.)*+"?'
COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"

# A comma or an opening bracket that has a value after it. Strings and comments are matched to be passed over.
_BEFORE_A_VALUE = re.compile(rf"{STRING}|{COMMENT}|([,\[{{])(?!(?>(?:\s+|{COMMENT})*)[\]}}])", re.DOTALL)


def has_more_values(text: str, limit: int) -> bool:
    """Whether its lists and objects have more entries than this. Parsed, each would take up to 100 bytes."""
    if len(text) <= limit or sum(map(text.count, ",[{")) <= limit:
        return False
    values = (found for found in _BEFORE_A_VALUE.finditer(text) if found.lastindex)
    return any(islice(values, limit, None))
