"""Writes the README's last example as a package: readme_example.py README FOLDER"""

import re
import sys
from pathlib import Path

# The first line of each fenced block that is a file of the example.
LABELS = ("# Cargo.toml", "// src/vectors.cu", "// build.rs", "// src/main.rs")
# What `cargo new` writes above the README's manifest.
PACKAGE = '[package]\nname = "readme-example"\nversion = "0.1.0"\nedition = "2024"\n\n'


def main(readme: Path, folder: Path) -> None:
    text = readme.read_text(encoding="utf-8")
    blocks: list[str] = re.findall(r"^```.*\n((?s:.*?))^```$", text, re.MULTILINE)
    for label in LABELS:
        found = [block for block in blocks if block.startswith(f"{label}\n")]
        if not found:
            sys.exit(f"error: {readme} has no block that starts with `{label}`")
        path = folder / label.split()[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            (PACKAGE if path.name == "Cargo.toml" else "") + found[-1], encoding="utf-8"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
