# Prometheus rules for `leakline metrics`. Add this file to `rule_files`.
groups:
  - name: leakline
    rules:
      - alert: MemoryWillRunOut
        # A process that has ended keeps its last figures.
        expr: leakline_until_full_seconds < 6 * 3600 and on (instance, host, pid) leakline_running == 1
        # A warm-up can look like a leak for a while.
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.space }} of process {{ $labels.pid }} on {{ $labels.host }} leaks, and is full in {{ $value | humanizeDuration }}"
