"""`Board.tokens`: named tokens for the web board."""

import hashlib
import re
import secrets
from collections.abc import Collection

from dispatch.board.backend import Backend
from dispatch.model.errors import BadInput, NotFound, Refused, unknown_name
from dispatch.model.security.callers import RIGHTS, TOKEN_NAME, Caller, Right, name_of
from dispatch.model.views.registry import TokenView
from dispatch.store.registry import tokens

# By this, scrubbing knows a token wherever it is pasted.
_PREFIX = "dsp_"


def hash_of(token: str) -> str:
    """A token is 256 random bits, so a slow hash or a salt would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, backend: Backend) -> None:
        self._store = backend.store

    def add(self, name: str, can: Right | Collection[Right]) -> str:
        """Returns the token, which cannot be had again. Every right includes `view`."""
        if not re.fullmatch(TOKEN_NAME, name):
            raise BadInput(f"{name!r} cannot name a token: use up to 100 letters, digits and . _ @ + -")
        asked = {can} if isinstance(can, str) else set(can)
        if not asked:
            raise BadInput(f"say what the token can do: {', '.join(RIGHTS)}")
        if unknown := asked - set(RIGHTS):
            raise BadInput(unknown_name("right", min(unknown), RIGHTS))
        token = _PREFIX + secrets.token_hex(32)
        with self._store.write() as transaction:
            view = TokenView(
                name=name,
                can=[right for right in RIGHTS if right in asked or right == "view"],
                created_at=transaction.now,
                created_by=name_of(None),
            )
            if not tokens.add(transaction.connection, view, hash_of(token)):
                raise Refused(
                    f'there is a token "{name}" already. To replace it: dispatch token revoke {name}'
                )
        return token

    def all(self) -> list[TokenView]:
        """The names and rights of all tokens."""
        with self._store.read() as connection:
            return tokens.all_tokens(connection)

    def revoke(self, name: str) -> None:
        """Stop a token at once, on every board and in every browser."""
        known = [token.name for token in self.all()]
        with self._store.write() as transaction:
            if name not in known or not tokens.remove(transaction.connection, name):
                raise NotFound(unknown_name("token", name, known))

    def verify(self, token: str) -> Caller:
        """Its holder, to be given as a move's `by`."""
        if caller := self.holder_of(hash_of(token.strip())):
            return caller
        raise Refused("that is no token of this store, or it has been revoked")

    def holder_of(self, token_hash: str) -> Caller | None:
        with self._store.read() as connection:
            found = tokens.with_hash(connection, token_hash)
        return Caller(found.name, frozenset(found.can)) if found else None
