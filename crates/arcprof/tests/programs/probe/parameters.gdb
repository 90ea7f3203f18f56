# Prints the parameters at the first hits of each site in sites.json, as lines of JSON in gdb.json.
set startup-with-shell off
unset environment
tbreak main
run
python
import json

HITS = 3
out = open("gdb.json", "w")
anchor, sites = json.load(open("sites.json"))
bias = int(gdb.parse_and_eval("(long) sqlite3_open")) - anchor


def plain(value):
    kind = value.type.strip_typedefs()
    if kind.code == gdb.TYPE_CODE_PTR:
        if kind.target().strip_typedefs().unqualified().name != "char":
            return hex(int(value))
        return value.string("utf-8", "replace")
    if kind.code == gdb.TYPE_CODE_FLT:
        return float(value)
    return int(value)


def read(symbol, frame):
    try:
        return plain(symbol.value(frame))
    except gdb.error:
        return None


class Site(gdb.Breakpoint):
    def __init__(self, address, function):
        super().__init__("*%d" % (int(address, 16) + bias), internal=True)
        self.address, self.function, self.seen = address, function, 0

    def stop(self):
        frame = gdb.newest_frame()
        while frame.name() != self.function and frame.type() == gdb.INLINE_FRAME:
            frame = frame.older()
        if frame.name() == self.function and frame.function():
            block = frame.block()
            while block.function is None:
                block = block.superblock
            values = {symbol.name: read(symbol, frame) for symbol in block if symbol.is_argument}
            hit = {"address": self.address, "function": self.function, "index": self.seen, "values": values}
            print(json.dumps(hit), file=out, flush=True)
        self.seen += 1
        self.enabled = self.seen < HITS
        return False


gdb.execute("set breakpoint always-inserted on")
for address, function in sites:
    Site(address, function)
gdb.execute("continue")
end
