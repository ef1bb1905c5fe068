"""Watching what either decoding loop does."""

import threading

from lmdbvid.media import core
from lmdbvid.media.decode import plain
from lmdbvid.media.reading import compiled, parking
from lmdbvid.media.reading.canvas import Canvas


class Work:
    """Of all threads."""

    def __init__(self):
        self.sent, self.painted = [], []  # the numbers of packets, and of frames
        self.opened = []  # an entry for each time that a decoder was


class WorkOfThread(Work, threading.local):
    pass


def watch(monkeypatch, work):
    """From now on, it is added to `work`."""
    packets, paint, start = plain.PlainDecoder._packets, Canvas.paint, plain.PlainDecoder._start  # noqa: SLF001

    def watched_packets(*arguments):
        for packet in packets(*arguments):
            work.sent.extend([packet.pts] if packet else [])
            yield packet

    def watched_start(decoder, *arguments):
        before, context = vars(decoder)["_context"], start(decoder, *arguments)
        work.opened.extend([1] * (context is not before))
        return context

    monkeypatch.setattr(plain.PlainDecoder, "_packets", watched_packets)
    monkeypatch.setattr(plain.PlainDecoder, "_start", watched_start)
    monkeypatch.setattr(Canvas, "paint", lambda *given: work.painted.append(given[-1]) or paint(*given))
    if compiled.loop_works():
        _watch_core(monkeypatch, work)
    parking.clear()
    return work


def _watch_core(monkeypatch, work):
    begin_read, read, latest = core.native.begin_read, compiled.CompiledDecoder.read, threading.local()

    def watched_begin(*arguments):
        latest.begun = begin_read(*arguments)
        return latest.begun

    def watched_read(*arguments):
        outcome, begun = read(*arguments), vars(latest).pop("begun")
        openings, sent, painted = core.native.work_of(begun[0]) if begun else (0, [], [])
        work.opened.extend([1] * openings)
        work.sent.extend(sent)
        work.painted.extend(painted)
        return outcome

    monkeypatch.setattr(core.native, "begin_read", watched_begin)
    monkeypatch.setattr(compiled.CompiledDecoder, "read", watched_read)
