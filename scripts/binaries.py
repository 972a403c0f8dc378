"""Reads cargo's JSON messages, and prints the paths of the `test` or `program` binaries."""

import json
import sys

want_tests = {"test": True, "program": False}[sys.argv[1]]
messages = (json.loads(line) for line in sys.stdin if line.startswith("{"))
paths = {
    message["executable"]
    for message in messages
    if message.get("executable") and message["profile"]["test"] == want_tests
}
for path in sorted(paths):
    print(path)
