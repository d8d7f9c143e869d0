"""What code in a sandbox may ask of its node. Its socket must not be a way around the sandbox."""

import json
import math
import secrets
import time
from pathlib import Path
from typing import Any

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.card import digest
from dispatch.model.contract.context import Context, card_to_json
from dispatch.model.contract.services import Port
from dispatch.model.errors import BadInput
from dispatch.plugins import extension_target
from dispatch.runner import wire
from dispatch.runner.sandbox import exchange
from dispatch.runner.scratch import remove_folder
from dispatch.snapshots import folders

# These reach nothing but the card itself.
_PASSED_ON = (
    "goal",
    "named_variables",
    "log",
    "sleep",
    "checkpoint",
    "charge",
    "budget",
)
_CHECKED = (
    "run",
    "ask_model",
    "environment",
    "throttle",
    "back_off",
    "workdir",
    "save_bytes",
    "save_packed",
    "attach",
    "fetch",
    "checkout",
)
_RECORDS = ("get_record", "put_record", "scan_records")
# Each takes a sandbox of its own.
_DEEPEST_RUN = 8


def run_in_sandbox(
    call: Call, card: Context, node: Port, request: wire.CallRequest, timeout: float | None
) -> Any:
    """For a worker in the node. When this returns, the card's folder is safe for it to read."""
    # It is made now, as the node must not write among the files of a card that runs.
    node("workdir")
    try:
        return _SandboxServices(call, card, node, request, timeout).run_request(request)
    finally:
        _make_safe(call.folder(""))


def _make_safe(folder: Path) -> None:
    try:
        exchange.make_safe(folder)
    except OSError as error:
        # Nobody may read what has not been checked.
        folder.rename(folder.with_name(f"unsafe-{secrets.token_hex(4)}"))
        raise BadInput(f"the card left files that cannot be read: {error.strerror}") from None


class _SandboxServices:
    def __init__(
        self, call: Call, card: Context, node: Port, request: wire.CallRequest, timeout: float | None
    ) -> None:
        self._call = call
        self._card = card
        self._node = node
        self._handed = request
        self._saved: set[str] = set()
        self._give_up_at = math.inf if timeout is None else time.monotonic() + timeout
        self._timeout = timeout
        self._depth = 0

    def __call__(self, service: str, *arguments: Any) -> Any:
        if service in _PASSED_ON:
            return self._node(service, *arguments)
        if service in _CHECKED:
            return getattr(self, service)(*arguments)
        if service in _RECORDS:
            return self._use_records(service, *arguments)
        raise BadInput(
            f"code in a sandbox cannot use `{service}`: it reaches no other cards, and no folders of the node."
            " Hand it what it needs as inputs or folders."
        )

    def run_request(self, request: wire.CallRequest) -> Any:
        return self._call.run(request, self, self._timeout)

    def run(self, target: str, payload: Any, timeout: float | None) -> Any:
        if self._depth >= _DEEPEST_RUN:
            raise BadInput(f"in a sandbox, calls of `run` nest at most {_DEEPEST_RUN} deep")
        self._depth += 1
        try:
            return self._call.run(self._request(target, payload), self, self._within_time_left(timeout))
        finally:
            self._depth -= 1

    def ask_model(self, request: Any) -> Any:
        """The call is made by a runner outside, which has the network and the key."""
        target = extension_target("dispatch.sandbox", "model")
        prepared = self._call.prepared
        assert prepared.sandboxes is not None
        allowed = [*prepared.sandboxes.settings.models, *prepared.worker.sandbox_models(self._card)]
        payload = {"request": request, "allowed": allowed}
        timeout = self._within_time_left(None)
        return self._call.run(self._request(target, payload), self._node, timeout, outside_sandbox=True)

    def environment(self) -> dict[str, str]:
        assert self._call.prepared.sandboxes is not None
        return self._call.prepared.sandboxes.variables

    def throttle(self, name: str | None, per_minute: float | None) -> None:
        self._node("throttle", *self._own_limit(name, per_minute))

    def back_off(self, seconds: float, name: str | None) -> None:
        self._own_limit(name, None)
        self._node("back_off", seconds, None)

    def workdir(self) -> str:
        return str(self._call.folder("work"))

    def save_bytes(self, encoded: str) -> str:
        return self._note_saved(self._node("save_bytes", encoded))

    def save_packed(self, reference: str) -> str:
        private = self._private_folder()
        try:
            copy = exchange.unpack(reference, self._call.folder(""), private / "saved")
            return self._note_saved(self._node("save_path", str(copy)))
        finally:
            remove_folder(private)

    def attach(self, name: str, reference: str) -> None:
        self._node("attach", name, self._own(reference))

    def checkout(self, reference: str) -> Any:
        return self._node("checkout", self._own(reference))

    def fetch(self, reference: str, copy: str = "") -> str:
        """It is unpacked out of the card's reach, and then moved in."""
        fetched = self._call.fetched
        if (reference, copy) not in fetched:
            private = self._private_folder()
            try:
                self._node("unpack", self._own(reference), private / "fetched")
                target = self._call.folder(f"fetched-{secrets.token_hex(8)}")
                fetched[reference, copy] = str((private / "fetched").rename(target))
            finally:
                remove_folder(private)
        return fetched[reference, copy]

    def _use_records(self, service: str, namespace: str, shared: bool, *more: Any) -> Any:
        """The card has records of its own. Those of the run would let it read and mislead other cards."""
        if shared:
            raise BadInput("code in a sandbox cannot use shared records")
        return self._node(service, f"sandbox/{digest(self._card.path)[:16]}/{namespace}", False, *more)

    def _request(self, target: str, payload: Any) -> wire.CallRequest:
        return {"target": target, "payload": payload, "card": card_to_json(self._card)}

    def _within_time_left(self, timeout: float | None) -> float | None:
        seconds = min(self._give_up_at - time.monotonic(), math.inf if timeout is None else timeout)
        return None if seconds == math.inf else max(seconds, 0)

    def _own_limit(self, name: str | None, per_minute: float | None) -> tuple[None, None]:
        if name is not None or per_minute is not None:
            raise BadInput("code in a sandbox can use only its role's own limit. Set that under `limits`.")
        return None, None

    def _private_folder(self) -> Path:
        folder = self._call.prepared.pool.scratch / f"call-{secrets.token_hex(8)}"
        folder.mkdir(mode=0o700)
        return folder

    def _note_saved(self, reference: str) -> str:
        self._saved.add(folders.blob_of(reference))
        return reference

    def _own(self, reference: str) -> str:
        blob = folders.blob_of(reference)
        if blob not in self._saved and blob not in json.dumps(self._handed, default=str):
            raise BadInput(f"{reference!r:.100} was not handed to this card, so its sandbox cannot use it")
        return reference
