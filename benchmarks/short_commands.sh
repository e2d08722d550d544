#!/bin/sh
# Starts 3,000 commands that each end at once.
for number in $(seq 1000); do
    /bin/true
    basename "/tmp/$number" | cat
done >/dev/null
