"""The process behind `DelayProxy`. It relays TCP connections, and holds each reply for one round-trip time.

Delaying one direction by the whole time looks the same to a client as delaying each by half, and takes half the
timers. Its arguments are a listening socket's descriptor and the server's host and port. Each line of its input
is a round-trip time in seconds, which it echoes once that applies. It ends with its input.
"""

import os
import select
import socket
import sys
import time
from collections import deque

_READ_BYTES = 256 * 1024
_INPUT = 0


class End:
    """One of the two sockets of a relayed connection."""

    def __init__(self, connection, is_server):
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.is_server = connection, is_server
        self.peer = None
        self.unsent = bytearray()
        self.is_reading = True
        self.closes_when_sent = False
        self.watched_events = 0


class Relay:
    def __init__(self, listener, server):
        self._listener, self._server = listener, server
        self._delay = 0.0
        self._ends = {}
        # Replies in the order read: when each is due, the end that gets it, and its bytes.
        self._held = deque()
        self._epoll = select.epoll()
        self._epoll.register(listener, select.EPOLLIN)
        self._epoll.register(_INPUT, select.EPOLLIN)

    def run(self):
        while True:
            for descriptor, events in self._wait():
                if descriptor == _INPUT:
                    if not (line := os.read(_INPUT, 100)):
                        return
                    self._delay = float(line)
                    print(self._delay, flush=True)
                elif descriptor == self._listener.fileno():
                    self._accept()
                elif end := self._ends.get(descriptor):
                    if events & ~select.EPOLLOUT and end.is_reading:
                        self._read(end)
                    if end.unsent:
                        self._flush(end)
            while self._held and self._held[0][0] <= time.monotonic():
                _, end, data = self._held.popleft()
                self._send(end, data)

    def _wait(self):
        if not self._held:
            return self._epoll.poll()
        # epoll rounds its timeout up to a millisecond, and select does not.
        is_ready, _, _ = select.select([self._epoll], [], [], max(self._held[0][0] - time.monotonic(), 0))
        return self._epoll.poll(0) if is_ready else []

    def _accept(self):
        accepted, _ = self._listener.accept()
        try:
            connected = socket.create_connection(self._server)
        except OSError:
            accepted.close()
            return
        client, server = End(accepted, is_server=False), End(connected, is_server=True)
        client.peer, server.peer = server, client
        for end in (client, server):
            self._ends[end.socket.fileno()] = end
            self._watch(end)

    def _read(self, end):
        try:
            data = end.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            end.is_reading = False
            self._watch(end)
        if end.is_server:
            self._held.append((time.monotonic() + self._delay, end.peer, data))
        else:
            self._send(end.peer, data)

    def _send(self, end, data):
        """No data means that the other side has closed."""
        if end.socket.fileno() in self._ends:
            end.unsent += data
            end.closes_when_sent = not data
            self._flush(end)

    def _flush(self, end):
        try:
            del end.unsent[: end.socket.send(end.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            # Reading finds the end closed too, once its last words have been passed on.
            end.unsent.clear()
        if end.closes_when_sent and not end.unsent:
            for each in (end, end.peer):
                del self._ends[each.socket.fileno()]
                each.unsent.clear()
                each.socket.close()
        else:
            self._watch(end)

    def _watch(self, end):
        wanted = (select.EPOLLIN if end.is_reading else 0) | (select.EPOLLOUT if end.unsent else 0)
        if wanted != end.watched_events:
            if end.watched_events:
                self._epoll.unregister(end.socket)
            if wanted:
                self._epoll.register(end.socket, wanted)
            end.watched_events = wanted


if __name__ == "__main__":
    listening, host, port = sys.argv[1:]
    Relay(socket.socket(fileno=int(listening)), (host, int(port))).run()
