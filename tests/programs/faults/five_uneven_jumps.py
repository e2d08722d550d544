"""Every 110 steps it keeps one more large block. The last is the largest."""

kept = []
for step in range(600):
    first = bytearray(100_000)
    second = bytearray(120_000)
    if step % 110 == 100:
        kept.append(bytearray([20, 9, 22, 15, 25][step // 110] << 20))  # site: allocates
