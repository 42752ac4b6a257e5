"""Compares the libraries' ABI with the stored description of each release, through libabigail. abi.sh runs it."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# The structs that the headers call library-owned, and those that start with their own size.
MAY_GROW = {
    "maploc_binding",
    "maploc_buffer",
    "maploc_finding",
    "maploc_machine",
    "maploc_object",
    "maploc_options",
    "maploc_output",
    "maploc_own_tensor",
    "maploc_part",
    "maploc_placement",
    "maploc_proof",
    "maploc_quantization",
    "maploc_reader",
    "maploc_remote_options",
    "maploc_storage",
    "maploc_storage_info",
    "maploc_store",
    "maploc_store_file",
    "maploc_tensor",
}

PUBLIC_AND_PORTABLE = """
    --drop-private-types --exported-interfaces-only --drop-undefined-syms --no-elf-needed --no-architecture
    --no-corpus-path --no-comp-dir-path --no-show-locs --short-locs --no-parameter-names --type-id-style hash
""".split()


def without_private_types(description: str, headers: str) -> str:
    """libabigail knows a header by its base name, and so takes src/transfer/workspace.h for public."""
    public = re.findall(r"struct (\w+) {", "".join(path.read_text() for path in Path(headers).rglob("*.h")))
    tree = ElementTree.fromstring(description)
    for struct in list(tree.iter("class-decl")):
        name, key = struct.attrib["name"], struct.attrib["id"]
        if name not in public:
            struct.clear()
            struct.attrib.update({"name": name, "is-struct": "yes", "is-declaration-only": "yes", "id": key})
    while True:  # drops the types that only their fields led to
        used = {None, *(node.get("type-id") for node in tree.iter())}
        unused = [(unit, node) for unit in tree.iter("abi-instr") for node in unit if node.get("id") not in used]
        if not unused:
            break
        for unit, node in unused:
            unit.remove(node)
    ElementTree.indent(tree)
    return ElementTree.tostring(tree, encoding="unicode") + "\n"


def describe(library, headers):
    command = ["abidw", *PUBLIC_AND_PORTABLE, "--headers-dir", headers, library]
    description = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return without_private_types(description, headers)


def growing_structs(tree):
    return [node for node in tree.iter("class-decl") if node.get("name") in MAY_GROW and node.get("size-in-bits")]


def without_appended_fields(new, old):
    """Cuts the growing structs back to their old fields.

    libabigail's own rule for appended fields also hides every other change to such a struct.
    """
    before = {node.get("name"): node for node in growing_structs(ElementTree.fromstring(old))}
    tree = ElementTree.fromstring(new)
    for struct in growing_structs(tree):
        if (earlier := before.get(struct.get("name"))) is None:
            continue
        for field in struct.findall("data-member")[len(earlier.findall("data-member")) :]:
            struct.remove(field)
            struct.set("size-in-bits", earlier.get("size-in-bits"))
    return ElementTree.tostring(tree, encoding="unicode")


def breaks(old, new):
    """libabigail's report of what would break a program; empty if nothing would."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "old").write_text(old)
        Path(folder, "new").write_text(without_appended_fields(new, old))
        command = ["abidiff", "--no-added-syms", "--no-default-suppression", "old", "new"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return f"{result.stdout}{result.stderr}abidiff's status is {result.returncode}." if result.returncode else ""


def functions(description: str) -> set[str]:
    return {node.attrib["name"] for node in ElementTree.fromstring(description).iter("elf-symbol")}


def check(library: Path, description: str, folder: Path, renew: bool) -> None:
    """Holds libNAME.so.1.2.3 against each libNAME-1.*.abi in the folder."""
    name, _, major, minor, _ = library.name.split(".")
    own = folder / f"{name}-{major}.{minor}.abi"
    if renew:
        own.write_text(description)
    if not own.exists():
        sys.exit(f"There is no {own.name}. Run abi.sh --renew.")
    for stored in sorted(folder.glob(f"{name}-{major}.*.abi")):
        if report := breaks(stored.read_text(), description):
            sys.exit(
                f"{report}\nThis breaks the ABI of {stored.stem}. Once that is released, it takes a new major version."
            )
        print(f"The ABI of {stored.stem} is kept.")
    if added := functions(description) - functions(own.read_text()):
        print(f"Not guarded until abi.sh --renew is run: {', '.join(sorted(added))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("headers")
    parser.add_argument("folder", type=Path, help="of the stored descriptions")
    parser.add_argument("libraries", type=Path, nargs="+")
    parser.add_argument("--renew", action="store_true", help="overwrite those of the libraries' own version")
    arguments = parser.parse_args()

    descriptions = {library.resolve(): describe(library, arguments.headers) for library in arguments.libraries}
    found = {
        node.get("name") for text in descriptions.values() for node in growing_structs(ElementTree.fromstring(text))
    }
    if missing := MAY_GROW - found:
        sys.exit(f"The libraries' debug information lacks {', '.join(sorted(missing))}.")
    for library, description in descriptions.items():
        check(library, description, arguments.folder, arguments.renew)


if __name__ == "__main__":
    main()
