"""LEAKLINE_SEED makes the sampler choose the same blocks in every run."""

from support.reports import kept_by


def test_the_estimate_follows_the_seed_and_not_the_timing(leakline, cc):
    program = cc("sampled.c")

    def estimate(seed, pause_at):
        return kept_by(leakline.run(program, pause_at, env={"LEAKLINE_SEED": seed}).live(), "keep")

    assert len({estimate(7, pause_at) for pause_at in (-1, -1, 300, 800)}) == 1
    estimates = [estimate(seed, -1) for seed in range(12)]
    assert len(set(estimates)) > 6
    assert abs(sum(estimates) / len(estimates) / sum(range(16, 1016)) - 1) < 0.1


def test_a_seed_that_is_no_number_is_refused(leakline):
    done = leakline("run", "--", "true", env={"LEAKLINE_SEED": "lucky"}, status=2)
    assert "LEAKLINE_SEED" in done.stderr and "whole number" in done.stderr
