"""Writes a pprof profile without names: 100 samples in `spin` and 50 in `far`.

Usage: nameless_pprof.py PROGRAM OUTPUT LOAD_BIAS. A bias of -1 writes one made-up mapping.
"""

import re
import subprocess
import sys


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def numbers(*values: int) -> bytes:
    return b"".join(varint(field << 3) + varint(value) for field, value in enumerate(values, 1))


def nested(field: int, data: bytes) -> bytes:
    return varint(field << 3 | 2) + varint(len(data)) + data


program, output, bias = sys.argv[1], sys.argv[2], int(sys.argv[3], 0)
facts = subprocess.getoutput(f"nm {program}; readelf -lnW {program}")
build_id = "".join(re.findall(r"Build ID: (\w+)", facts))
segments = re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+) .* R E", facts)
message = nested(1, numbers(1, 2))
for index, (name, samples) in enumerate([("spin", 100), ("far", 50)], 1):
    address = int(re.findall(rf"(\w+) T {name}\n", facts)[0], 16) + 8
    message += nested(2, numbers(index, samples))
    if bias < 0:
        message += nested(3, numbers(1, 0, 0, 0, 3, 4)) * (index == 1)
        message += nested(4, numbers(index, 1, address))
        continue
    for offset, start, size in ([int(word, 16) for word in segment] for segment in segments):
        if start <= address < start + size:
            span = (bias + (start & ~4095), bias + start + size)
            message += nested(3, numbers(index, *span, offset & ~4095, 3, 4))
    message += nested(4, numbers(index, index, bias + address))
for text in ["", "samples", "count", "/elsewhere/prog", build_id]:
    message += nested(6, text.encode())
with open(output, "wb") as file:
    file.write(message)
