"""Simulates flash failures and operator mistakes on the files of a state directory."""

FILES = "state.db", "state.db-wal", "state.db-shm", "state.spare", "state.ledger", "state.in-step"
PADDING = b" \0"


def flip_bit(path, random):
    """Flip one random bit before the padding that ends the WAL, the replica and the watermark."""
    if content := bytearray(path.read_bytes()):
        content[random.randrange(len(content.rstrip(PADDING) or content))] ^= 1 << random.randrange(
            8
        )
        path.write_bytes(content)


def overwrite_block(path, random):
    """Overwrite one random 512-byte block with zeros or random bytes."""
    content = bytearray(path.read_bytes())
    start = random.randrange(0, max(1, len(content.rstrip(PADDING))), 512)
    content[start : start + 512] = random.choice([bytes(512), random.randbytes(512)])
    path.write_bytes(content)


def truncate_file(path, random):
    content = path.read_bytes()
    path.write_bytes(content[: random.randint(0, len(content.rstrip(PADDING)))])


def clear_file(path, random):
    path.write_bytes(b"")


def delete_file(path, random):
    path.unlink()


CORRUPTIONS = flip_bit, overwrite_block, truncate_file, clear_file, delete_file


def simulate_crash(store):
    """Close the database, leaving its files as `kill -9` would."""
    database = store._database.path
    files = {path: path.read_bytes() for path in database.parent.glob(f"{database.name}*")}
    store._database.close()
    for path, content in files.items():
        path.write_bytes(content)
