"""Profiles that are larger than a benchmark could wait to record."""

import itertools
import random
import struct
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

FUNCTIONS = 5000
THREADS = 32
KINDS = 4
DURATIONS = [1 << power for power in range(12, 24)]
MILLISECOND = 1_000_000


def made_up_stacks(count: int) -> list[tuple[int, ...]]:
    """Distinct walks through a program whose functions each call six others."""
    chance = random.Random(1)
    callees = [chance.sample(range(FUNCTIONS), 6) for _ in range(FUNCTIONS)]
    stacks: dict[tuple[int, ...], None] = {}
    while len(stacks) < count:
        frames = [0]
        for _ in range(chance.randint(8, 24)):
            frames.append(chance.choices(callees[frames[-1]], weights=[32, 8, 4, 2, 1, 1])[0])
        stacks[tuple(frames)] = None
    return list(stacks)


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(tag: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(content)) + content


def message(tag: int, *values: int | str | bytes) -> bytes:
    """Its fields have the tags from 1 on. A signed number must be doubled already."""
    return field(tag, b"".join(field(own, value) for own, value in enumerate(values, 1)))


def column(numbers: Iterable[int]) -> bytes:
    return b"".join(map(varint, numbers))


def code() -> bytes:
    """A location for each function. Every third has another function inlined in it."""
    names = [
        f"service::Stage<int, std::vector<long> >::function_{number}(Request const&)" for number in range(FUNCTIONS)
    ]
    functions = [message(5, 1, name, "", 16 * number, 16, 1, 1, 0) for number, name in enumerate(names)]
    functions += [message(5, 1, f"inlined_{number}", "", 0, 0, 1, 1, 1) for number in range(100)]
    chains = [[number, FUNCTIONS + number % 100][: 2 if number % 3 == 0 else 1] for number in range(FUNCTIONS)]
    frames = list(itertools.chain(*chains))
    steps = [0] + [32] * (FUNCTIONS - 1)
    columns = steps, [len(chain) - 1 for chain in chains], frames, [1] * len(frames), [2] * len(frames)
    module = message(3, "/nowhere/service", "", 0, 0, 0, 16 * FUNCTIONS, 1, 3)
    return module + field(4, "service.cc") + b"".join(functions) + message(6, *map(column, columns))


def probed_calls() -> bytes:
    """The labels of each kind of call, then those of each kind and duration, and the calls."""
    kinds = [message(1, "kind", "", 2 * kind) for kind in range(KINDS)]
    durations = [message(1, "handle.duration", "nanoseconds", 2 * duration) for duration in DURATIONS]
    labels = kinds + [kind + duration for kind in kinds for duration in durations]
    buckets = b"".join(message(5, duration, 100) for duration in DURATIONS)
    figures = buckets + field(6, 100 * sum(DURATIONS)) + field(7, max(DURATIONS))
    groups = itertools.product(range(THREADS), range(KINDS))
    calls = [field(1, "handle") + field(2, thread) + field(4, kind + 1) + figures for thread, kind in groups]
    return b"".join([field(12, it) for it in labels] + [field(13, it) for it in calls])


def write_recording(path: Path, samples: int, stacks: int) -> None:
    """A native file of a probed server under --wall. Nearly every sample has a row of its own."""
    chance = random.Random(2)
    nodes: dict[tuple[int, int], int] = {}
    leaves = []
    for stack in made_up_stacks(stacks):
        node = -1
        for function in stack:
            node = nodes.setdefault((node, function), len(nodes))
        leaves.append(node)
    distances = (node - caller if caller >= 0 else 0 for (caller, _), node in nodes.items())

    labels = range(KINDS + 1, KINDS + 1 + KINDS * len(DURATIONS))
    moments = [
        (int(chance.random() < 0.3), at % THREADS, chance.choice(leaves), chance.choice(labels))
        for at in range(samples)
    ]
    counts = Counter(moments)
    rows = {row: number for number, row in enumerate(counts)}
    metrics, threads, ends, labelled = zip(*counts, strict=True)
    weights = (count * MILLISECOND for count in counts.values())
    chunk = [
        message(1, "service"),
        message(2, "cpu-clock", 0, 1000, 1),
        message(2, "wait", 1, 1000, 1),
        code(),
        message(7, column(distances), column(function for _, function in nodes)),
        *(message(8, 100, 100 + thread, "worker", "service") for thread in range(THREADS)),
        message(9, *map(column, (metrics, threads, ends, counts.values(), weights, labelled))),
        message(10, column([2 * (1000 // THREADS)] * samples), column(rows[row] for row in moments)),
        probed_calls(),
    ]
    path.write_bytes(b"".join(chunk))
    frame = subprocess.check_output(["zstd", "--quiet", "--stdout", path])
    path.write_bytes(b"ARCPROF\0" + struct.pack("<I4sQ", 2, b"done", 24 + len(frame)) + frame)
