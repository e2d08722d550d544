"""A million steps. The last 50,000 each keep 4 KiB."""


def main():
    kept = []
    for step in range(1_000_000):
        scratch = bytearray(70_000)
        result = bytearray(4096)  # site: allocates
        if step >= 950_000:
            kept.append(result)


main()
