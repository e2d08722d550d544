"""A cache fills during the slow first steps, which take most of the time, and gets only crumbs in the quick ones."""

MIB = 1 << 20
# The step, the work that is done by then, and the MiB that the cache gains.
RISES = [(0, 16, 8), (1, 37, 8), (2, 43, 1), (3, 71, 16), (11, 127, 4), (16, 153, 2), (22, 168, 2), (38, 242, 0.25)]
RISES += [(50, 294, 4), (109, 393, 0.5), (123, 444, 16), (230, 560, 0.1), (247, 585, 0.1), (277, 619, 1), (299, 637, 0)]
blocks, done = [None] * 300, 0
for step in range(300):
    batch = bytearray(100_000)
    due, work, size = next(rise for rise in RISES if rise[0] >= step)
    share = (work - done) / (due - step + 1)
    done += share
    sum(range(int(share * 150_000)))
    if step == due:
        blocks[step] = b"x" * int(size * MIB)
