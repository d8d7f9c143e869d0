"""Tells who holds a token, or the cookie that stands for one in a browser."""

import base64
import hashlib
import hmac
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken
from starlette.concurrency import run_in_threadpool

from dispatch.board.board import Board
from dispatch.board.registry.tokens import hash_of
from dispatch.model.security.callers import BOARD_TOKEN, Caller


class Sessions:
    """A cookie is a token's hash, sealed with a key that is made from the board's own token.

    So it gives no token away, opens no board that has another token, and cannot be made from what the store holds.
    """

    def __init__(self, board: Board, board_token: str) -> None:
        self._board = board
        self._board_token_hash = hash_of(board_token)
        key = hmac.digest(board_token.encode(), b"board session", "sha256")
        self._fernet = Fernet(base64.urlsafe_b64encode(key))
        # Cookies do not tell ports apart, so each board's token has its own.
        self.cookie_name = f"dispatch_board_{hashlib.sha256(key).hexdigest()[:8]}"

    def cookie_for(self, token_hash: str) -> str:
        return self._fernet.encrypt(token_hash.encode()).decode()

    def token_hash_in(self, cookie: str) -> str | None:
        with suppress(InvalidToken):
            return self._fernet.decrypt(cookie.encode(errors="replace")).decode()
        return None

    async def holder_of(self, token_hash: str) -> Caller | None:
        """The store is asked each time, so that a revoked token stops at once on every board."""
        if hmac.compare_digest(token_hash, self._board_token_hash):
            return BOARD_TOKEN
        return await run_in_threadpool(lambda: self._board.tokens.holder_of(token_hash))
